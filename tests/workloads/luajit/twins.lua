-- Two chunks take turns at the same addresses. Each calls a C function of its own, which is proof.
-- Argument: seconds of CPU time.
local SOURCE = [[
local function work%d() for i = 1, 300000 do math.%s(i) end end
work%d()
]]

local turn = 0
while os.clock() < tonumber(arg[1]) do
    turn = 1 - turn
    assert(load(SOURCE:format(turn, turn == 0 and "sin" or "cos", turn), "@twin" .. turn))()
    collectgarbage()
end

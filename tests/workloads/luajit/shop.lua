-- A module. Its top level is freed once it has run, and with it the definitions of its functions.
local Shelf = {}
Shelf.__index = Shelf

local function weigh(count)
    local sum = 0
    for i = 1, count do sum = sum + i % 7 * 0.5 end -- tag: weigh
    return sum
end

function Shelf:order(count)
    local weight = weigh(count) -- tag: order
    return weight + 1
end

function Shelf.new()
    return setmetatable({}, Shelf)
end

return Shelf

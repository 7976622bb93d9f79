#!/bin/sh
cat > "$1/spin.lua" <<'END'
local function inner(count)
    local sum = 0
    for i = 1, count do sum = sum + i * 0.5 end
    return sum
end

local function middle()
    local sum = inner(1e9)
    return sum
end

local function outer()
    while true do pcall(middle) end
end

coroutine.wrap(outer)()
END
exec luajit "$1/spin.lua"

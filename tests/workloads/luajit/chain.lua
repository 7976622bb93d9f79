-- Spins under a known chain: a coroutine, pcall, a C function's callback, a metamethod, varargs and
-- a tail call. Argument: seconds of CPU time.
package.path = arg[0]:gsub("chain.lua$", "?.lua")
local shelf = require("shop").new()
collectgarbage()

local stock = setmetatable({}, {
    __index = function(_, count)
        local weight = shelf:order(count) -- tag: index
        return weight
    end,
})

local function inner(...)
    local weight = stock[...] -- tag: inner
    return weight > 0
end

local function gone(count)
    return inner(count)
end

local function compare()
    local is_heavy = gone(2000000) -- tag: compare
    return not is_heavy
end

function middle()
    table.sort({ 1, 2 }, compare) -- tag: middle
end

local function outer(deadline)
    while os.clock() < deadline do
        assert(pcall(middle)) -- tag: outer
    end
end

local task = coroutine.create(function(deadline) -- tag: task starts
    outer(deadline) -- tag: task
end)
assert(coroutine.resume(task, tonumber(arg[1]))) -- tag: main

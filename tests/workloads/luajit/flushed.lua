-- Two traces with the same loop take turns at one address. One inlines `first`, the other `second`.
-- Argument: seconds of CPU time for each.
local ffi = require("ffi")
local util = require("jit.util")

local function first(n) if n < 0 then error("negative") end return n * 0.5 + 1 end
local function second(n) if n < 0 then error("negative") end return n * 0.5 + 1 end

local function loop(step)
    local n = 1
    for _ = 1, 1000000 do n = step(n) end
    return n
end

-- LuaJIT draws the address of its code, and meets an old one once in some 30,000 flushes. Setting
-- back its random numbers, which lie in this part of the global state, saves the wait.
local thread = ffi.cast("uint8_t **", tonumber(("%p"):format(coroutine.create(print))))
local RANDOM_BYTES = 64
local random, saved = thread[2] + 376, ffi.new("uint8_t[?]", RANDOM_BYTES)

local function run(step)
    jit.flush()
    ffi.copy(random, saved, RANDOM_BYTES)
    loop(step)
    local deadline = os.clock() + tonumber(arg[1])
    while os.clock() < deadline do loop(step) end
    return (select(2, util.tracemc(1)))
end
jit.off(run)

local function run_first() return (run(first)) end
local function run_second() return (run(second)) end

ffi.copy(saved, random, RANDOM_BYTES)
local distance = run_first() - run_second()
assert(distance == 0, "the address was not reused")

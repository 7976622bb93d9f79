-- Spends its time in turn at places where the interpreter's state is hard to find.
-- Argument: seconds of CPU time for each.
local ffi = require("ffi")
ffi.cdef([[
    void *memset(void *, int, size_t);
    void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
]])

local function spin()
    local sum = 0
    for i = 1, 100000 do sum = sum + i % 7 end
    return sum
end

-- The interpreter calls libm without saving its state, so the last C call's is still there.
local function in_libm()
    local sum = 0
    for i = 1, 10000 do sum = sum + math.sin(i) + i ^ 0.3 end
    return sum
end

local buffer = ffi.new("char[?]", 65536)
local function in_ffi()
    for i = 1, 200 do ffi.C.memset(buffer, i, 65536) end
end

local function compare()
    spin()
    return 0
end
local callback = ffi.cast("int (*)(const void *, const void *)", compare)
local function in_callback()
    ffi.C.qsort(buffer, 2, 1, callback)
end
jit.off(in_callback)

local text = ("a"):rep(2000)
local function in_c()
    local found = text:find("a-b")
    return found
end

local function in_collector()
    local kept = {}
    for i = 1, 10000 do kept[i % 100 + 1] = { i, i } end
end

local function nested()
    while true do
        spin()
        coroutine.yield()
    end
end
local resume_nested = coroutine.wrap(nested)
local function in_coroutine()
    resume_nested()
end

local function handler()
    spin()
end
local function fail()
    local missing
    return missing.field
end
local function in_handler()
    xpcall(fail, handler)
end

local function descend(depth)
    if depth > 0 then descend(depth - 1) else spin() end
end
local function in_depth()
    descend(300)
end

local function run(place)
    local deadline = os.clock() + arg[1]
    while os.clock() < deadline do place() end
end
jit.off(run)

while os.clock() < 0.4 do spin() end -- until the profiler is ready
for _, place in ipairs({
    in_libm, in_ffi, in_callback, in_c, in_collector, in_coroutine, in_handler, in_depth,
}) do
    run(place)
end

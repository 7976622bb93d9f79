-- One trace runs the loop and both of its callees. Only one of those calls each C function, which is
-- proof of where the trace is. Argument: seconds of CPU time.
local ffi = require("ffi")
ffi.cdef([[
    void *memset(void *, int, size_t);
    void *memchr(const void *, int, size_t);
]])
local buffer = ffi.new("char[?]", 65536)
local seen = {}

local function fill(i)
    if i < 0 then return end
    ffi.C.memset(buffer, 1, 65536)
    if i == 0 then seen.filled = i end
end

local function scan(i)
    if i < 0 then return end
    seen.found = ffi.C.memchr(buffer, 0, 65536) ~= nil
    if i == 0 then seen.scanned = i end
end

local function loop()
    for i = 1, 10000 do
        fill(i) -- tag: fill
        scan(i) -- tag: scan
    end
end

while os.clock() < tonumber(arg[1]) do loop() end

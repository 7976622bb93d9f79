-- One trace runs the loop and both of its callees. Only one of those calls each C function, which is
-- proof of where the trace is. Argument: seconds of CPU time.
local ffi = require("ffi")
ffi.cdef([[
    void swab(const void *, void *, ssize_t);
    void *memfrob(void *, size_t);
]])
local buffer = ffi.new("char[?]", 8192)
local seen = {}

local function fill(i)
    if i < 0 then return end
    ffi.C.swab(buffer + 4096, buffer, 4096)
    if i == 0 then seen.filled = i end
end

local function scan(i)
    if i < 0 then return end
    seen.found = ffi.C.memfrob(buffer, 4096) ~= nil
    if i == 0 then seen.scanned = i end
end

local function loop()
    for i = 1, 2000 do
        fill(i) -- tag: fill
        scan(i) -- tag: scan
    end
end

while os.clock() < tonumber(arg[1]) do loop() end

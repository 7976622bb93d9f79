-- A real program: LuaJIT's own disassembler, on the start of a file. Arguments: the file, and
-- seconds of CPU time.
local disassembler = require("jit.dis_x64")
local code = assert(io.open(arg[1], "rb")):read(0x30000):sub(0x10000)

while os.clock() < tonumber(arg[2]) do
    disassembler.disass(code, 0, function() end)
end

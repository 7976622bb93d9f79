-- Two closures of one C function take turns at one address, as `first` and then as `second`.
-- Argument: seconds of CPU time for each.
local ffi = require("ffi")
ffi.cdef([[
int sched_yield(void); /* it returns 0, and so passes for a Lua function with no results */
void lua_pushinteger(void *thread, intptr_t value);
void lua_pushcclosure(void *thread, void *c_function, int upvalue_count);
void lua_setfield(void *thread, int table, const char *name);
]])
local GLOBALS = -10002
local maker = coroutine.create(print)
local thread = ffi.cast("void *", tonumber(("%p"):format(maker)))

local function define(name, upvalue)
    ffi.C.lua_pushinteger(thread, upvalue)
    ffi.C.lua_pushcclosure(thread, ffi.C.sched_yield, 1)
    ffi.C.lua_setfield(thread, GLOBALS, name)
    return ("%p"):format(_G[name])
end

local function spin(name)
    local deadline = os.clock() + tonumber(arg[1])
    while os.clock() < deadline do
        for _ = 1, 100 do _G[name]() end
    end
end

local function call_first() spin("first") end
local function call_second() spin("second") end

collectgarbage("stop")
local address = define("first", 1)
call_first()
_G.first = nil
collectgarbage()
collectgarbage("stop")
for _ = 1, 100000 do
    if define("second", 2) == address then
        call_second()
        os.exit(0)
    end
end
error("the address was not reused")

/* LuaJIT is recognised, and gets native frames. */
#include <string.h>

#include "runtime/runtime.h"

static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "luajit");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    (void)file;
    out->is_present = true;
    return error_new("it has no walker");
}

const struct runtime_ops luajit_runtime = {
    .name = "luajit",
    .off_flag = "no-luajit",
    .title = "LuaJIT",
    .frame_runtime = FRAME_RUNTIME_LUAJIT,
    .markers = {"luaJIT_setmode"},
    .is_usual_file = is_usual_file,
    .inspect = inspect,
};

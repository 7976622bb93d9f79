/* .NET is recognised, and gets native frames. */
#include <string.h>

#include "runtime/runtime.h"

static bool is_usual_file(const char *file_name)
{
    return !strcmp(file_name, "libcoreclr.so");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    (void)file;
    out->is_present = true;
    return error_new("it has no walker");
}

const struct runtime_ops dotnet_runtime = {
    .name = "dotnet",
    .off_flag = "no-dotnet",
    .title = ".NET",
    .frame_runtime = FRAME_RUNTIME_DOTNET,
    .markers = {"g_dacTable", "coreclr_initialize", "DotNetRuntimeInfo"},
    .is_usual_file = is_usual_file,
    .inspect = inspect,
};

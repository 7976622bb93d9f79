/* CoreCLR, the runtime of .NET. */
#include <string.h>

#include "runtime/dotnet/attach.h"
#include "runtime/dotnet/build.h"
#include "runtime/dotnet/names.h"
#include "runtime/dotnet/walker.h"

static bool is_usual_file(const char *file_name)
{
    return !strcmp(file_name, "libcoreclr.so");
}

const struct runtime_ops dotnet_runtime = {
    .name = "dotnet",
    .off_flag = "no-dotnet",
    .title = ".NET",
    .frame_runtime = FRAME_RUNTIME_DOTNET,
    .markers = {"g_dacTable", "coreclr_initialize", "DotNetRuntimeInfo"},
    .is_usual_file = is_usual_file,
    .library_folder = "shared/Microsoft.NETCore.App/*",
    .inspect = dotnet_inspect,
    .attach = dotnet_attach,
    .walker = &dotnet_walker,
    .name_frame = dotnet_name_frame,
    .objects_come_back = true,
    .forget = dotnet_forget,
};

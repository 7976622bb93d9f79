/* Erlang is recognised, and gets native frames. */
#include <string.h>

#include "runtime/runtime.h"

static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "beam");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    (void)file;
    out->is_present = true;
    return error_new("it has no walker");
}

const struct runtime_ops beam_runtime = {
    .name = "erl",
    .off_flag = "no-beam",
    .title = "Erlang",
    .frame_runtime = FRAME_RUNTIME_BEAM,
    .markers = {"enif_make_atom"},
    .is_usual_file = is_usual_file,
    .inspect = inspect,
};

/* Ruby is recognised, and gets native frames. */
#include <string.h>

#include "runtime/runtime.h"

static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "ruby");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    (void)file;
    out->is_present = true;
    return error_new("it has no walker");
}

const struct runtime_ops ruby_runtime = {
    .name = "ruby",
    .off_flag = "no-ruby",
    .title = "Ruby",
    .frame_runtime = FRAME_RUNTIME_RUBY,
    .markers = {"ruby_init"},
    .is_usual_file = is_usual_file,
    .inspect = inspect,
};

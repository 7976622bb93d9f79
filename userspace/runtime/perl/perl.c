/* Perl is recognised, and gets native frames. */
#include <string.h>

#include "runtime/runtime.h"

static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "perl");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    (void)file;
    out->is_present = true;
    return error_new("it has no walker");
}

const struct runtime_ops perl_runtime = {
    .name = "perl",
    .off_flag = "no-perl",
    .title = "Perl",
    .frame_runtime = FRAME_RUNTIME_PERL,
    .markers = {"perl_parse"},
    .is_usual_file = is_usual_file,
    .inspect = inspect,
};

#include "format/svg.h"

struct error *svg_write(const struct profile *profile, const struct format_options *options,
                        struct output_file *file)
{
    (void)profile, (void)options, (void)file;
    return error_new("--svg is not built yet");
}

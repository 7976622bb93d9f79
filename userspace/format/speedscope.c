#include "format/speedscope.h"

struct error *speedscope_write(const struct profile *profile, const struct format_options *options,
                               struct output_file *file)
{
    (void)profile, (void)options, (void)file;
    return error_new("--speedscope is not built yet");
}

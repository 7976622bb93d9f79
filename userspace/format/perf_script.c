#include "format/perf_script.h"

struct error *perf_script_write(const struct profile *profile, const struct format_options *options,
                                struct output_file *file)
{
    (void)profile, (void)options, (void)file;
    return error_new("--perf-script is not built yet");
}

#include "format/html.h"

struct error *html_write(const struct profile *profile, const struct format_options *options,
                         struct output_file *file)
{
    (void)profile, (void)options, (void)file;
    return error_new("--html is not built yet");
}

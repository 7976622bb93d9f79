#include "format/html.h"

#include "profile/values.h"
#include "viewer/page.h"

/* Browsers hold no string of more than 512 MiB. */
#define PAGE_MAX_BYTES (500 * MIB)

struct error *html_write(const struct profile *profile, const struct format_options *options,
                         struct output_file *file)
{
    const struct viewer_contents contents = {
        .profile = profile,
        .base = options->base,
        .title = options->title,
        .sample_type = options->sample_type,
        .is_icicle = options->is_icicle,
        .is_inverted = options->is_reversed,
        .compares_raw = options->compares_raw,
    };
    AUTO_BYTES struct bytes page = {0};
    size_t index;

    if (options->sample_type)
        TRY(profile_value_index(profile, options->sample_type, &index));
    viewer_page_offline(&contents, &page);
    if (page.len > PAGE_MAX_BYTES)
        return error_new("a page of %zu MiB is more than a browser opens; filter the profile",
                         page.len / MIB);
    output_file_write(file, page.items, page.len);
    return NULL;
}

#include "format/input.h"

#include "format/formats.h"
#include "format/text/text_input.h"
#include "io/unpack.h"

static struct error *unknown_format(void)
{
    AUTO_FREE char *known = NULL;

    for (size_t i = 0; i < format_count; i++) {
        if (!formats[i].read)
            continue;

        AUTO_FREE char *before = known;

        known = xasprintf("%s%s%s", before ? before : "", before ? ", " : "", formats[i].name);
    }
    return error_new("it does not start like a profile that can be read (%s)", known);
}

struct error *input_decode(struct bytes *content, struct profile **out)
{
    TRY(unpack_in_place(content));
    TRY(text_input_normalize(content));
    if (!content->len)
        return error_new("it is empty, so it has no samples");
    for (const struct format *format = formats; format < formats + format_count; format++) {
        if (!format->read || !format->recognizes(bytes_span(content)))
            continue;

        AUTO_PROFILE struct profile *profile = profile_new();

        TRY_CONTEXT(format->read(bytes_span(content), profile), "bad %s", format->name);
        *out = TAKE(profile);
        return NULL;
    }
    return unknown_format();
}

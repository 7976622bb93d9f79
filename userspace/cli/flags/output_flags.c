/* The flags that fill a struct outputs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/outputs.h"

static struct error *set_format(void *settings, const struct flag *flag, const char *value)
{
    outputs_add(settings, format_by_name(flag->name), value);
    return NULL;
}

static struct error *set_by_extension(void *settings, const struct flag *flag, const char *value)
{
    const struct format *format = format_by_extension(value);
    AUTO_FREE char *known = NULL;

    (void)flag;
    if (format) {
        outputs_add(settings, format, value);
        return NULL;
    }
    for (size_t i = 0; i < format_count; i++) {
        AUTO_FREE char *before = known;

        known = xasprintf("%s%s%s (--%s)", i ? before : "", i ? ", " : "", formats[i].extensions[0],
                          formats[i].name);
    }
    return error_new("the name gives no format; use one of these endings or flags: %s", known);
}

static bool derive_format_flag(size_t index, struct flag *out)
{
    if (index >= format_count)
        return false;
    *out = (struct flag){formats[index].name,  0, "PATH", formats[index].help, .set = set_format,
                         .is_repeatable = true};
    return true;
}

static struct format_options *options_of(void *settings)
{
    return &((struct outputs *)settings)->options;
}

static struct error *set_min_width(void *settings, const struct flag *flag, const char *value)
{
    char *end;
    double pixels = strtod(value, &end);

    (void)flag;
    if (end == value || (*end && strcmp(end, "px") != 0) || !isfinite(pixels) || pixels < 0)
        return error_new("give a number of pixels, such as 0.5, or 0 to keep every frame");
    options_of(settings)->min_width_pixels = pixels;
    options_of(settings)->has_min_width = true;
    return NULL;
}

static const struct flag flags[] = {
    {"sample-type", 0, "NAME", "the value to show, such as cpu or alloc_space",
     FLAG_TEXT(struct outputs, options.sample_type)},
    {"title", 0, "TEXT", "the flame graph's title", FLAG_TEXT(struct outputs, options.title)},
    {"min-width", 0, "PIXELS", "leave narrower frames out of the SVG (0.1)", .set = set_min_width},
    {"icicle", 0, NULL, "draw the flame graph with its root at the top",
     FLAG_SWITCH(struct outputs, options.is_icicle)},
    {"reverse", 0, NULL, "merge the flame graph's stacks from their leaves",
     FLAG_SWITCH(struct outputs, options.is_reversed)},
    {"output", 'o', "PATH", "write the format that PATH's extension names", .set = set_by_extension,
     .is_repeatable = true},
};

const struct flag_group output_flags = {"Output (several at once; - is stdout)", flags,
                                        ARRAY_LEN(flags), derive_format_flag};

#include "cli/flags/filter_flags.h"

static struct error *set_filter(void *settings, const struct flag *flag, const char *value)
{
    struct filter_options *options = settings;

    if (!options->filter)
        options->filter = profile_filter_new();
    return profile_filter_add(options->filter, flag->name, value);
}

static const struct flag flags[] = {
    {"focus", 0, "REGEX", "keep stacks with a function that matches", .set = set_filter,
     .is_repeatable = true},
    {"ignore", 0, "REGEX", "drop stacks with a function that matches", .set = set_filter,
     .is_repeatable = true},
    {"comm", 0, "REGEX", "keep processes whose name matches", .set = set_filter,
     .is_repeatable = true},
    {"pid", 'p', "LIST", "keep these processes", .set = set_filter, .hint.kind = VALUE_PIDS,
     .is_repeatable = true},
    {"label", 0, "KEY=VALUE", "keep samples with this label", .set = set_filter,
     .is_repeatable = true},
};

const struct flag_group filter_flags = {"Filters", flags, ARRAY_LEN(flags), NULL};

void filter_options_free(struct filter_options *options)
{
    profile_filter_free(TAKE(options->filter));
}

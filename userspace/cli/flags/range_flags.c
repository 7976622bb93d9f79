#include "cli/flags/range_flags.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/time_text.h"

#define DEFAULT_STORE "/var/lib/cbpfprof"

static struct error *set_time(void *settings, const struct flag *flag, const char *value)
{
    struct range_options *options = settings;
    struct time_range *range =
        text_starts_with(flag->name, "base-") ? &options->base : &options->range;

    if (strstr(flag->name, "from"))
        return time_text_parse(value, options->now_unix_ns, &range->from_unix_ns);
    range->to_text = value;
    return time_text_parse(value, options->now_unix_ns, &range->to_unix_ns);
}

static struct error *add_store(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&((struct range_options *)settings)->folders, value);
    return NULL;
}

static struct error *add_agent(void *settings, const struct flag *flag, const char *value)
{
    struct range_options *options = settings;

    (void)flag;
    if ((!text_starts_with(value, "http://") && !text_starts_with(value, "https://")) ||
        strpbrk(value, "@?#"))
        return error_new("expected the agent's address alone, such as http://127.0.0.1:7071");
    VEC_FOR_EACH(known, &options->agents) {
        if (!strcmp(*known, value))
            return NULL;
    }
    VEC_PUSH(&options->agents, value);
    return NULL;
}

#define STORE_HELP "a store ($CBPFPROF_STORE, or " DEFAULT_STORE "); repeatable"

static const struct flag one_range[] = {
    {"store", 0, "DIR", STORE_HELP, .set = add_store, .is_repeatable = true},
    {"from", 0, "TIME", "-15m, 03:12, RFC 3339 or Unix seconds (the oldest interval)",
     .set = set_time},
    {"to", 0, "TIME", "the same, or now (the newest interval)", .set = set_time},
};

static const struct flag two_ranges[] = {
    {"store", 0, "DIR", STORE_HELP, .set = add_store, .is_repeatable = true},
    {"agent", 0, "URL", "an agent with --store and --listen; repeatable", .set = add_agent,
     .is_repeatable = true},
    {"token-file", 0, "FILE", "the agents' token", FLAG_TEXT(struct range_options, token_file)},
    {"from", 0, "TIME", "-15m, 03:12, RFC 3339 or Unix seconds (--base-to)", .set = set_time},
    {"to", 0, "TIME", "the end of the later range (now)", .set = set_time},
    {"base-from", 0, "TIME", "the start of the earlier range (as long as the later)",
     .set = set_time},
    {"base-to", 0, "TIME", "its end (--from)", .set = set_time},
};

const struct flag_group range_flags = {"Range", one_range, ARRAY_LEN(one_range), NULL};
const struct flag_group base_range_flags = {"Two ranges, in place of files", two_ranges,
                                            ARRAY_LEN(two_ranges), NULL};

void range_options_set_defaults(struct range_options *options)
{
    const struct time_range all = {INT64_MIN, INT64_MAX, NULL};

    *options = (struct range_options){
        .now_unix_ns = (int64_t)clock_ns(CLOCK_REALTIME), .range = all, .base = all};
}

void range_options_add_default(struct range_options *options)
{
    const char *usual_folder = getenv("CBPFPROF_STORE");

    if (!options->folders.len && !options->agents.len)
        VEC_PUSH(&options->folders, usual_folder && *usual_folder ? usual_folder : DEFAULT_STORE);
}

struct error *time_range_check(struct time_range *range, const char *prefix)
{
    range->to_unix_ns = time_text_range_end(range->to_text, range->from_unix_ns, range->to_unix_ns);
    if (range->from_unix_ns <= range->to_unix_ns)
        return NULL;

    AUTO_FREE char *from = time_text_format(range->from_unix_ns);
    AUTO_FREE char *to = time_text_format(range->to_unix_ns);

    return error_new("%sfrom (%s) is after %sto (%s)", prefix, from, prefix, to);
}

void range_options_free(struct range_options *options)
{
    VEC_FREE(&options->folders);
    VEC_FREE(&options->agents);
}

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "abi/heap.h"
#include "cli/flags/source_flags.h"

static struct heap_config *config_of(void *settings)
{
    return &((struct capture_options *)settings)->config.heap;
}

/* A whole number, perhaps with K, M or G. Returns 0 for anything else, and above `max`. */
static uint64_t parse_amount(const char *text, uint64_t max)
{
    static const char units[] = "KMG";
    char *end;

    if (!isdigit((unsigned char)*text))
        return 0;

    uint64_t number = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;

    if (unit)
        end++;
    if (*end && strcmp(end, "B") != 0 && !(unit && !strcmp(end, "iB")))
        return 0;
    return number > max >> shift ? 0 : number << shift;
}

static struct error *set_rate(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    config_of(settings)->rate = parse_amount(value, HEAP_MAX_RATE);
    return config_of(settings)->rate ? NULL : error_new("expected a size from 1 to 1G, as in 64K");
}

static struct error *set_blocks(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    config_of(settings)->max_blocks = parse_amount(value, HEAP_MAX_BLOCKS);
    return config_of(settings)->max_blocks ? NULL : error_new("expected a number from 1 to 64M");
}

static const struct flag flags[] = {
    {"heap", 0, NULL, "record who allocates memory, and who still holds it",
     FLAG_SWITCH(struct capture_options, config.heap.is_on)},
    {"heap-rate", 0, "SIZE", "sample once in SIZE bytes (default 512K); 1 takes all",
     .set = set_rate},
    {"heap-blocks", 0, "N", "track at most N sampled blocks (default 128K to 4M)",
     .set = set_blocks},
};

static struct error *check(const struct capture_options *options)
{
    const struct capture_config *config = &options->config;

    if (!config->heap.is_on && (config->heap.rate || config->heap.max_blocks))
        return error_new("%s needs --heap", config->heap.rate ? "--heap-rate" : "--heap-blocks");
    if (!config->heap.is_on)
        return NULL;
    if (config->has_timeline)
        return error_new("--heap has no timeline: it cannot go with --timeline or an output that "
                         "needs one; --interval shows how the heap grows");
    if (config->target.cpus.len)
        return error_new("--cpu cannot go with --heap: a process's memory is on no one CPU");
    if (config->heap.is_beside_cpu)
        return NULL;
    if (config->include_idle)
        return error_new("--idle cannot go with --heap: an idle CPU allocates nothing");
    if (options->has_frequency)
        return error_new("-F cannot go with --heap, which samples by bytes: use --heap-rate");
    return NULL;
}

const struct source_flags heap_flags = {.flags = flags, .count = ARRAY_LEN(flags), .check = check};

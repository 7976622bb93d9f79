#include <stdlib.h>
#include <string.h>

#include "capture/sources/event/event_resolve.h"
#include "cli/flags/source_flags.h"

#define MAX_PERIOD 1000000000000ULL

static struct event_config *events_of(void *settings)
{
    return &((struct capture_options *)settings)->config.event;
}

static struct error *add_events(void *settings, const struct flag *flag, const char *value)
{
    struct event_config *events = events_of(settings);
    const char *rest = value;

    (void)flag;
    do {
        size_t len = event_text_len(rest);

        if (!len)
            return error_new("expected an event's name; 'cbpfprof list' shows them");
        if (++events->count > MAX_SAMPLED_EVENTS)
            return error_new("at most %d events can be sampled in one run", MAX_SAMPLED_EVENTS);
        rest += len;
    } while (*rest++);
    events->lists[events->list_count++] = value;
    return NULL;
}

static struct error *set_period(void *settings, const struct flag *flag, const char *value)
{
    uint64_t period = value[strspn(value, "0123456789")] ? 0 : strtoull(value, NULL, 10);

    (void)flag;
    if (period < 1 || period > MAX_PERIOD)
        return error_new("expected a whole number from 1 to %llu", MAX_PERIOD);
    events_of(settings)->period = period;
    return NULL;
}

static struct error *check(const struct capture_options *options)
{
    const struct event_config *events = &options->config.event;

    if (events->period && options->has_frequency)
        return error_new("--count cannot go with --freq: give a period or a rate");
    if (events->period && !events->count)
        return error_new("--count needs --event, to say what to count");
    return NULL;
}

static struct error *resolve(struct capture_options *options, const struct notice_sink *notices)
{
    return sampled_events_resolve(&options->config, options->has_frequency, notices);
}

static void release(struct capture_options *options)
{
    sampled_events_free(&options->config.event);
}

static const struct flag flags[] = {
    {"event", 'e', "EVENT", "sample these in place of CPU time, as in page-faults,cycles:u",
     .set = add_events, .hint.kind = VALUE_EVENTS, .is_repeatable = true},
    {"count", 'c', "N", "a sample on every Nth event, in place of --freq", .set = set_period},
};

const struct source_flags event_flags = {flags, ARRAY_LEN(flags), check, resolve, release};

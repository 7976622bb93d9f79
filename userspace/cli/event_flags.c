#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "capture/event_attr.h"
#include "capture/event_raw.h"
#include "cli/source_flags.h"
#include "event/open.h"
#include "event/suggest.h"

#define MAX_PERIOD 1000000000000ULL
#define CLOCK_MIN_PERIOD_NS (NS_PER_SECOND / CAPTURE_MAX_FREQUENCY_HZ)
#define MAX_RATE_PATH "/proc/sys/kernel/perf_event_max_sample_rate"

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

static struct error *resolve_tracepoint(struct sampled_event *event, struct name_list *raw)
{
    const struct event_spec *spec = &event->spec;

    if (spec->variants.items[0].attr.exclude_kernel)
        return error_new("event '%s': a tracepoint is in the kernel, so :u leaves nothing",
                         spec->name);
    if (!raw->len)
        raw_tracepoints_list(raw);
    event->is_raw_tracepoint = raw_tracepoints_have(raw, spec->tracepoint);
    if (event->is_raw_tracepoint || !spec->lacks_tracefs)
        return NULL;
    if (!strncmp(spec->name, "syscalls:", strlen("syscalls:")))
        return event_open_error(spec, ENOENT);
    return event_unknown("tracepoint", spec->name, raw, "'cbpfprof list' shows this host's events");
}

static struct error *explain_refusal(const struct sampled_event *event, uint32_t frequency_hz,
                                     int errnum)
{
    if (!event_is_unsupported(errnum) || event_try_counting(&event->spec))
        return event_open_error(&event->spec, errnum);

    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *unreadable = file_read(MAX_RATE_PATH, KIB, &text);
    unsigned long max_hz = unreadable ? 0 : strtoul((const char *)text.items, NULL, 10);

    if (!event->period && max_hz && frequency_hz > max_hz)
        return error_new("event '%s': kernel.perf_event_max_sample_rate allows --freq %lu at most",
                         event->spec.name, max_hz);

    struct error *error = error_new("this host can count event '%s' but not sample it: use "
                                    "'cbpfprof stat', or sample cpu-clock",
                                    event->spec.name);

    error->errnum = errnum;
    return error;
}

/* A number of cycles is no number of nanoseconds, so the clock goes by the frequency. */
static struct error *fall_back_to_clock(struct sampled_event *event, uint32_t frequency_hz,
                                        const struct notice_sink *notices)
{
    const struct perf_event_attr *attr = &event->spec.variants.items[0].attr;
    const char *name = attr->exclude_kernel ? "cpu-clock:u"
                       : attr->exclude_user ? "cpu-clock:k"
                                            : "cpu-clock";
    AUTO_VEC struct event_specs specs = {0};

    TRY(event_specs_parse(EVENT_SYSFS, name, &specs));
    notice(notices, NOTICE_WARNING, "this host cannot sample %s: using %s at %u Hz instead",
           event->spec.name, name, frequency_hz);
    event_spec_free(&event->spec);
    *event = (struct sampled_event){.spec = specs.items[0]};
    return NULL;
}

static struct error *resolve_counter(struct sampled_event *event,
                                     const struct capture_config *config,
                                     const struct notice_sink *notices)
{
    if (event_spec_is_clock(&event->spec) && event->period && event->period < CLOCK_MIN_PERIOD_NS)
        return error_new("event '%s' counts nanoseconds: --count must be at least %llu",
                         event->spec.name, (unsigned long long)CLOCK_MIN_PERIOD_NS);

    int errnum = sampled_event_try(event, config, notices);

    /* The capture says best which privilege is missing. */
    if (!errnum || errnum == EACCES || errnum == EPERM)
        return NULL;

    AUTO_ERROR struct error *error = explain_refusal(event, config->frequency_hz, errnum);

    if (event_is_unsupported(error->errnum) &&
        event_spec_is(&event->spec, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES))
        return fall_back_to_clock(event, config->frequency_hz, notices);
    return TAKE(error);
}

static void free_event(struct sampled_event *event)
{
    event_spec_free(&event->spec);
    *event = (struct sampled_event){0};
}

static void release(struct capture_options *options)
{
    for (size_t i = 0; i < MAX_SAMPLED_EVENTS; i++)
        free_event(&options->config.event.items[i]);
}

/* Two sample types cannot have one name. */
static void keep_unless_repeated(struct event_config *events)
{
    struct sampled_event *event = &events->items[events->count];

    for (size_t i = 0; i < events->count; i++) {
        if (!strcmp(events->items[i].spec.name, event->spec.name)) {
            free_event(event);
            return;
        }
    }
    events->count++;
}

static struct error *resolve(struct capture_options *options, const struct notice_sink *notices)
{
    struct event_config *events = &options->config.event;
    AUTO_EVENT_SPECS struct event_specs specs = {0};
    AUTO_NAMES struct name_list raw = {0};

    for (size_t i = 0; i < events->list_count; i++)
        TRY(event_specs_parse(EVENT_SYSFS, events->lists[i], &specs));
    events->count = 0;
    VEC_FOR_EACH(spec, &specs) {
        struct sampled_event *event = &events->items[events->count];

        *event = (struct sampled_event){.spec = *spec, .period = events->period};
        *spec = (struct event_spec){0};
        if (event->spec.tracepoint && !event->period && !options->has_frequency)
            event->period = 1;
        TRY(event->spec.tracepoint ? resolve_tracepoint(event, &raw)
                                   : resolve_counter(event, &options->config, notices));
        keep_unless_repeated(events);
    }
    if (events->count == 1 && !events->items[0].period &&
        !strcmp(events->items[0].spec.name, "cpu-clock"))
        events->count = 0;
    return NULL;
}

static const struct flag flags[] = {
    {"event", 'e', "EVENT", "sample these in place of CPU time, as in page-faults,cycles:u",
     add_events},
    {"count", 'c', "N", "a sample on every Nth event, in place of --freq", set_period},
};

const struct source_flags event_flags = {flags, ARRAY_LEN(flags), check, resolve, release};

#include "capture/sources/event/event_resolve.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/sources/event/event_attr.h"
#include "capture/sources/event/event_raw.h"
#include "event/open.h"
#include "event/suggest.h"

#define CLOCK_MIN_PERIOD_NS (NS_PER_SECOND / CAPTURE_MAX_FREQUENCY_HZ)
#define MAX_RATE_PATH "/proc/sys/kernel/perf_event_max_sample_rate"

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
    if (text_starts_with(spec->name, "syscalls:"))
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

void sampled_events_free(struct event_config *events)
{
    for (size_t i = 0; i < MAX_SAMPLED_EVENTS; i++)
        free_event(&events->items[i]);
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

struct error *sampled_events_resolve(struct capture_config *config, bool has_frequency,
                                     const struct notice_sink *notices)
{
    struct event_config *events = &config->event;
    AUTO_EVENT_SPECS struct event_specs specs = {0};
    AUTO_NAMES struct name_list raw = {0};

    for (size_t i = 0; i < events->list_count; i++)
        TRY(event_specs_parse(EVENT_SYSFS, events->lists[i], &specs));
    events->count = 0;
    VEC_FOR_EACH(spec, &specs) {
        struct sampled_event *event = &events->items[events->count];

        *event = (struct sampled_event){.spec = *spec, .period = events->period};
        *spec = (struct event_spec){0};
        if (event->spec.tracepoint && !event->period && !has_frequency)
            event->period = 1;
        TRY(event->spec.tracepoint ? resolve_tracepoint(event, &raw)
                                   : resolve_counter(event, config, notices));
        keep_unless_repeated(events);
    }
    if (events->count == 1 && !events->items[0].period &&
        !strcmp(events->items[0].spec.name, "cpu-clock"))
        events->count = 0;
    return NULL;
}

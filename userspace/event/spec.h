/* Turns an event in perf's syntax into what perf_event_open takes.
 *
 * `sysfs` is the folder where sysfs is mounted. PMUs and tracefs are looked for below it. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/id_list.h"

#define EVENT_SYSFS "/sys"
#define EVENT_RAW_GROUP                                                                            \
    "raw" /* stands for the group of any tracepoint, where tracefs is not asked */
#define EVENT_TEXT_MAX_LEN 255
#define EVENT_MAX_SPECS 256

enum event_kind {
    EVENT_SOFTWARE,
    EVENT_HARDWARE,
    EVENT_CACHE,
    EVENT_RAW,
    EVENT_PMU,
    EVENT_TRACEPOINT,
};

/* An event on one PMU. A host with two kinds of core has a PMU for each. */
struct event_variant {
    struct perf_event_attr attr; /* what to count; how to count or sample is the caller's */
    char *pmu;                   /* NULL where the kernel chooses */
    struct id_list cpus;         /* where it can be opened; empty: on any CPU */
    bool is_uncore;              /* counts for a socket: open it on `cpus`, never on a task */
    bool needs_precision;        /* is sampled only with precise_ip */
    uint64_t leader_config;      /* if not 0, is sampled only in a group that this event leads */
};

struct event_spec {
    char *name; /* as it was written, or its name= term */
    enum event_kind kind;
    VEC(struct event_variant) variants; /* at least one */
    double scale;                       /* a count times this is in `unit` */
    char *unit;                         /* or NULL */
    char *tracepoint;                   /* the name after the group; or NULL */
    bool lacks_tracefs;                 /* a tracepoint whose number, and existence, is unknown */
    bool wants_most_precise;            /* :P */
};

struct event_specs {
    struct event_spec *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

#define AUTO_EVENT_SPECS AUTO(event_specs_free)

/* Appends each event of a list with commas. It does not try to open them. An error's errnum is
 * ENOENT where the name is sound but this host lacks the event. */
MUST_USE struct error *event_specs_parse(const char *sysfs, const char *text,
                                         struct event_specs *out);
void event_specs_free(struct event_specs *specs);
void event_spec_free(struct event_spec *spec);

/* The length of the first event in a list. */
size_t event_text_len(const char *list);

static inline bool event_spec_is(const struct event_spec *spec, uint32_t type, uint64_t config)
{
    const struct perf_event_attr *attr = &spec->variants.items[0].attr;

    return attr->type == type &&
           (type == PERF_TYPE_SOFTWARE ? attr->config : (uint32_t)attr->config) == config;
}

/* Whether it counts nanoseconds. */
static inline bool event_spec_is_clock(const struct event_spec *spec)
{
    return event_spec_is(spec, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK) ||
           event_spec_is(spec, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK);
}

static inline bool event_variant_runs_on(const struct event_variant *variant, uint32_t cpu)
{
    return !variant->cpus.len || id_list_has(&variant->cpus, cpu);
}

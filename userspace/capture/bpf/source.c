#include "capture/bpf/source.h"

/* In the order of their sample types. */
static const struct source_ops *const sources[] = {
    &event_source,
    &off_cpu_source,
    &probe_source,
    &heap_source,
};

_Static_assert(ARRAY_LEN(sources) <= MAX_SOURCES, "a list has room for all");

struct source_list sources_for(const struct capture_config *config)
{
    struct source_list list = {0};

    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        if (sources[i]->is_wanted(config))
            list.items[list.len++] = sources[i];
    }
    return list;
}

/* Whether no source describes the clock's samples along with its own. */
static bool has_plain_clock(const struct capture_config *config)
{
    return !sources_for(config).len || (config->heap.is_beside_cpu && !config->off_cpu.is_on);
}

bool capture_uses_clock(const struct capture_config *config)
{
    return has_plain_clock(config) || config->off_cpu.is_wall || config->off_cpu.is_beside_cpu;
}

struct measures capture_measures(const struct capture_config *config)
{
    struct source_list list = sources_for(config);
    struct measures measures = {0};

    if (has_plain_clock(config)) {
        measures_add(&measures, (struct measure){"samples", "count", 1 << SOURCE_CLOCK, false});
        measures_add(&measures, (struct measure){"cpu", "nanoseconds", 1 << SOURCE_CLOCK, true});
        measures.default_index = 1;
        measures.period = (int64_t)capture_period_ns(config);
    }
    for (size_t i = 0; i < list.len; i++) {
        if (list.items[i]->describe)
            list.items[i]->describe(config, &measures);
    }
    return measures;
}

#include "capture/bpf/source.h"

static const struct source_ops *const sources[] = {&event_source, &off_cpu_source, &probe_source};

const struct source_ops *source_for(const struct capture_config *config)
{
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        if (sources[i]->is_wanted(config))
            return sources[i];
    }
    return NULL;
}

bool capture_uses_clock(const struct capture_config *config)
{
    return !source_for(config) || config->off_cpu.is_wall || config->off_cpu.is_beside_cpu;
}

struct measures capture_measures(const struct capture_config *config)
{
    const struct source_ops *source = source_for(config);
    struct measures measures = {0};

    if (source) {
        source->describe(config, &measures);
        return measures;
    }
    measures_add(&measures, (struct measure){"samples", "count", 1 << SOURCE_CLOCK, false});
    measures_add(&measures, (struct measure){"cpu", "nanoseconds", 1 << SOURCE_CLOCK, true});
    measures.default_index = 1;
    measures.period = (int64_t)capture_period_ns(config);
    return measures;
}

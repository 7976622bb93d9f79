#include "capture/mode.h"

#include <inttypes.h>

#include "capture/bpf/source.h"
#include "report/amount.h"

bool capture_has_mode(const struct capture_config *config)
{
    return sources_for(config).len > 0;
}

uint32_t capture_rate_hz(const struct capture_config *config)
{
    bool has_rate = capture_uses_clock(config);

    for (size_t i = 0; i < config->event.count; i++)
        has_rate |= !config->event.items[i].period;
    return has_rate ? config->frequency_hz : 0;
}

static char *event_names(const struct capture_config *config)
{
    struct measures measures = capture_measures(config);
    char *names = xstrdup("");

    for (size_t i = 0; i < measures.len; i++) {
        if (!measures.items[i].is_weight)
            continue;

        AUTO_FREE char *before = names;

        names = xasprintf("%s%s%s", before, *before ? " and " : "", measures.items[i].type);
    }
    return names;
}

static char *heap_mode_text(const struct capture_config *config)
{
    struct capture_config others = *config;
    uint64_t rate = heap_config_rate(&config->heap);

    others.heap = (struct heap_config){0};
    if (config->heap.is_beside_cpu || config->off_cpu.is_on) {
        AUTO_FREE char *text = capture_mode_text(&others);

        return xasprintf("%s, and the heap", text);
    }
    if (config->heap.is_continuous)
        return xstrdup("the heap");
    if (rate == 1)
        return xstrdup("the heap (every allocation)");
    return xasprintf("the heap (a sample every %s)", amount_text((int64_t)rate, "bytes").text);
}

char *capture_mode_text(const struct capture_config *config)
{
    uint32_t hz = capture_rate_hz(config);

    if (config->heap.is_on)
        return heap_mode_text(config);
    if (!capture_has_mode(config))
        return xasprintf("%" PRIu32 " Hz", hz);
    if (config->probe.text)
        return xasprintf("calls of %.100s", config->probe.text);
    if (config->off_cpu.is_beside_cpu)
        return xasprintf("%" PRIu32 " Hz and sampled off-CPU time", hz);
    if (config->off_cpu.is_sampled)
        return xstrdup("sampled off-CPU time");
    if (config->off_cpu.is_on)
        return xstrdup(config->off_cpu.is_wall ? "wall time" : "off-CPU time");

    AUTO_FREE char *names = event_names(config);

    return hz ? xasprintf("%s at %" PRIu32 " Hz", names, hz) : TAKE(names);
}

const char *capture_slowing_advice(const struct capture_config *config)
{
    if (capture_is_of_heap_alone(config))
        return "raise --heap-rate";
    if (config->probe.text || config->off_cpu.is_on)
        return "narrow the target";
    return capture_rate_hz(config) ? "lower --freq" : "raise --count";
}

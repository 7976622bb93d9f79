#include "capture/mode.h"

#include <inttypes.h>

#include "capture/bpf/source.h"

bool capture_has_mode(const struct capture_config *config)
{
    return source_for(config) != NULL;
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

char *capture_mode_text(const struct capture_config *config)
{
    uint32_t hz = capture_rate_hz(config);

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
    if (config->probe.text || config->off_cpu.is_on)
        return "narrow the target";
    return capture_rate_hz(config) ? "lower --freq" : "raise --count";
}

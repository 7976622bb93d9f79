#include "cli/flags/source_flags.h"

static struct off_cpu_config *config_of(void *settings)
{
    return &((struct capture_options *)settings)->config.off_cpu;
}

static struct error *set_mode(struct off_cpu_config *config, bool is_wall)
{
    if (config->is_on && config->is_wall != is_wall)
        return error_new("--off-cpu cannot go with --wall, which has the time off the CPU too");
    config->is_on = true;
    config->is_wall = is_wall;
    return NULL;
}

static struct error *set_off_cpu(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    return set_mode(config_of(settings), false);
}

static struct error *set_wall(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    return set_mode(config_of(settings), true);
}

static const struct flag flags[] = {
    {"off-cpu", 0, NULL, "record the time that threads wait, by the stack that waits",
     .set = set_off_cpu},
    {"wall", 0, NULL, "record time on and off the CPU: each thread's elapsed time",
     .set = set_wall},
    {"min-wait", 0, "TIME", "with those two: no stacks for shorter waits, as in 1ms",
     FLAG_DURATION(struct capture_options, config.off_cpu.min_wait_ns)},
};

static struct error *check(const struct capture_options *options)
{
    const struct capture_config *config = &options->config;
    const char *mode = config->off_cpu.is_wall ? "--wall" : "--off-cpu";

    if (!config->off_cpu.is_on)
        return config->off_cpu.min_wait_ns ? error_new("--min-wait needs --off-cpu or --wall")
                                           : NULL;
    if (config->include_idle)
        return error_new("--idle cannot go with %s: an idle CPU is no thread that waits", mode);
    if (config->has_timeline)
        return error_new("%s has no timeline, since waits are added up in the kernel: it cannot go "
                         "with --timeline or an output that needs one",
                         mode);
    if (!config->off_cpu.is_wall && options->has_frequency)
        return error_new("-F cannot go with --off-cpu, which measures every wait; --wall takes it");
    if (config->off_cpu.is_wall && config->target.cpus.len)
        return error_new("--cpu cannot go with --wall: a thread's elapsed time is on no one CPU");
    return NULL;
}

const struct source_flags off_cpu_flags = {
    .flags = flags, .count = ARRAY_LEN(flags), .check = check};

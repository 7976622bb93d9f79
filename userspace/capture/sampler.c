#include "capture/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/file.h"
#include "capture/host.h"
#include "capture/source.h"
#include "sampler.skel.h"

#define DRAIN_MAX_PERIOD_NS (500 * NS_PER_MS)
#define DRAIN_MAX_SAMPLES_PER_CPU 512
#define MIN_SLOTS_PER_CPU 64
#define SEEN_SLOTS_PER_CPU 4096
#define SEEN_MAX_SLOTS (256 * 1024)
#define RING_BYTES_PER_CPU (128 * KIB)
#define RING_MIN_BYTES (1 * MIB)
#define RING_MAX_BYTES (16 * MIB)
#define TABLE_BYTES_PER_CPU (256 * KIB)
#define TABLE_MIN_BYTES (2 * MIB)
#define TABLE_MAX_BYTES (8 * MIB)
#define BYTES_PER_SMALL_TABLE (1 * KIB)
#define LAYOUTS_PER_CPU 32
#define MIN_LAYOUTS 256
#define MAX_LAYOUTS 4096
#define BURSTS_RING_BYTES (32 * MIB)
#define BURSTS_SLOTS (64 * 1024) /* of all CPUs, in one generation */
#define BURSTS_MIN_SLOTS_PER_CPU 1024
#define BURSTS_MAX_SLOTS_PER_CPU 8192
#define BURSTS_MIN_SEEN_SLOTS (64 * 1024)

/* libbpf's log callback takes no context. */
static _Thread_local const struct notice_sink *libbpf_notices;

__attribute__((format(printf, 2, 0))) static int forward_log(enum libbpf_print_level level,
                                                             const char *format, va_list args)
{
    AUTO_FREE char *text = NULL;

    if (!libbpf_notices || level == LIBBPF_DEBUG)
        return 0;
    if (vasprintf(&text, format, args) < 0) {
        text = NULL;
        return 0;
    }
    for (char *rest = text; rest && *rest;)
        notice(libbpf_notices, NOTICE_DEBUG, "%s", strsep(&rest, "\n"));
    return 0;
}

void sampler_log_thread_to(const struct notice_sink *notices)
{
    libbpf_notices = notices;
}

static uint32_t power_of_two_within(uint64_t wanted, uint64_t min, uint64_t max)
{
    uint64_t size = min;

    while (size < wanted && size < max)
        size *= 2;
    return (uint32_t)size;
}

static void size_sample_maps(struct sampler *sampler)
{
    struct sampler_bpf *bpf = sampler->bpf;

    bpf_map__set_max_entries(bpf->maps.ring, bpf->rodata->settings.ring_bytes);
    bpf_map__set_max_entries(bpf->maps.seen, bpf->rodata->settings.seen_slots);
    bpf_map__set_max_entries(bpf->maps.counts, sampler->possible_cpus * 2 * sampler->slots_per_cpu);
}

static void configure(struct sampler *sampler, const struct capture_config *config)
{
    const struct capture_target *target = &config->target;
    struct sampler_bpf *bpf = sampler->bpf;
    uint64_t cpus = sampler->possible_cpus;
    uint64_t period_ns = capture_period_ns(config);
    uint32_t ring_bytes =
        power_of_two_within(cpus * RING_BYTES_PER_CPU, RING_MIN_BYTES, RING_MAX_BYTES);

    sampler->drain_period_ns = MIN(DRAIN_MAX_PERIOD_NS, DRAIN_MAX_SAMPLES_PER_CPU * period_ns);
    sampler->slots_per_cpu = power_of_two_within(2 * (sampler->drain_period_ns / period_ns),
                                                 MIN_SLOTS_PER_CPU, UINT16_MAX);

    /* That deadlock takes an interrupt of the kernel's own code. */
    bool is_uprobe = config->probe.text && !config->probe.kernel_symbol;
    struct sampler_settings settings = {
        .clock_period_ns = period_ns,
        .slots_per_cpu = sampler->slots_per_cpu,
        .seen_slots =
            power_of_two_within(cpus * SEEN_SLOTS_PER_CPU, SEEN_SLOTS_PER_CPU, SEEN_MAX_SLOTS),
        .ring_bytes = ring_bytes,
        .filter_pids = target->pids.len || target->follows_command,
        .filter_tids = target->tids.len > 0,
        .filter_comm = target->comm_regex != NULL,
        .filter_cgroup = target->cgroup_path != NULL,
        .filter_container = target->container_id != NULL,
        .include_idle = config->include_idle,
        .has_timeline = config->has_timeline,
        .kernel_walks_user_stack = !is_uprobe && host_user_reads_can_deadlock(),
    };

    settings.uses_tables = config->unwind == UNWIND_AUTO && !settings.kernel_walks_user_stack;
    bpf->rodata->settings = settings;
    if (settings.uses_tables && KERNEL_UNWIND) {
        uint32_t table_bytes =
            power_of_two_within(cpus * TABLE_BYTES_PER_CPU, TABLE_MIN_BYTES, TABLE_MAX_BYTES);

        bpf_map__set_max_entries(bpf->maps.table_cells, table_bytes / sizeof(union table_cell));
        bpf_map__set_max_entries(bpf->maps.table_places, table_bytes / BYTES_PER_SMALL_TABLE);
        bpf_map__set_max_entries(bpf->maps.layouts, power_of_two_within(cpus * LAYOUTS_PER_CPU,
                                                                        MIN_LAYOUTS, MAX_LAYOUTS));
    }
    size_sample_maps(sampler);
    bpf_map__set_max_entries(bpf->maps.counters, (uint32_t)cpus);
    if (settings.filter_pids)
        bpf_map__set_max_entries(bpf->maps.target_pids, PID_BITMAP_WORDS);
    if (settings.filter_tids)
        bpf_map__set_max_entries(bpf->maps.target_tids, PID_BITMAP_WORDS);
    if (settings.filter_comm)
        bpf_map__set_max_entries(bpf->maps.refused_comms, COMM_FILTER_MAX_ENTRIES);
    if (settings.filter_container)
        bpf_map__set_max_entries(bpf->maps.refused_cgroups, CONTAINER_FILTER_MAX_ENTRIES);
    bpf_program__set_autoload(bpf->progs.on_sample, capture_uses_clock(config));
    bpf_program__set_autoload(bpf->progs.on_fork, settings.filter_pids || settings.filter_tids);
}

void sampler_expect_bursts(struct sampler *sampler)
{
    struct sampler_bpf *bpf = sampler->bpf;
    struct sampler_settings *settings = (struct sampler_settings *)&bpf->rodata->settings;
    uint32_t slots = power_of_two_within(BURSTS_SLOTS / sampler->possible_cpus,
                                         BURSTS_MIN_SLOTS_PER_CPU, BURSTS_MAX_SLOTS_PER_CPU);

    settings->expects_bursts = true;
    settings->ring_bytes = BURSTS_RING_BYTES;
    settings->seen_slots = MAX(settings->seen_slots, BURSTS_MIN_SEEN_SLOTS);
    settings->slots_per_cpu = sampler->slots_per_cpu = MAX(sampler->slots_per_cpu, slots);
    size_sample_maps(sampler);
}

static struct error *introduce_ourselves(struct sampler *sampler)
{
    LIBBPF_OPTS(bpf_test_run_opts, options);
    uint64_t before_ns = clock_ns(CLOCK_MONOTONIC);

    if (bpf_prog_test_run_opts(bpf_program__fd(sampler->bpf->progs.introduce_profiler), &options))
        return error_errno(errno, "cannot run the BPF program that finds our PID namespace");

    uint64_t after_ns = clock_ns(CLOCK_MONOTONIC);
    uint64_t kernel_ns = sampler->control->clock_ns;

    /* Only a time namespace sets the clocks apart. Ours must never seem behind the kernel's. */
    if (kernel_ns < before_ns || kernel_ns > after_ns)
        sampler->clock_offset_ns = (int64_t)(kernel_ns - before_ns);
    return NULL;
}

static struct error *open_and_load(struct sampler *sampler, const struct capture_config *config,
                                   uint8_t walkers)
{
    sampler->bpf = sampler_bpf__open();
    if (!sampler->bpf)
        return error_errno(errno, "cannot open the BPF program");
    configure(sampler, config);
    sampler->bpf->rodata->settings.other_walkers = walkers;
    if (source_for(config))
        TRY(source_for(config)->configure(sampler, config));
    if (sampler_bpf__load(sampler->bpf))
        return error_errno(errno, "the kernel refused the BPF program (--verbose shows its log)");
    return NULL;
}

struct error *sampler_load(struct sampler *sampler, const struct capture_config *config,
                           const struct notice_sink *notices)
{
    sampler_log_thread_to(config->verbose ? notices : NULL);
    libbpf_set_print(forward_log);

    int cpus = libbpf_num_possible_cpus();

    if (cpus <= 0)
        return error_errno(-cpus, "cannot read /sys/devices/system/cpu/possible");
    sampler->possible_cpus = (uint32_t)cpus;

    AUTO_ERROR struct error *error = open_and_load(sampler, config, (1 << RUNTIME_COUNT) - 1);

    if (error && error->errnum != EINVAL)
        return TAKE(error);
    /* Without its JIT compiler, the kernel refuses tail calls in a program that has functions. */
    if (error) {
        sampler_bpf__destroy(sampler->bpf);
        TRY(open_and_load(sampler, config, 0));
    }
    if (sampler->bpf->rodata->settings.kernel_walks_user_stack) {
        notice(notices, NOTICE_WARNING,
               "this kernel can deadlock when BPF reads user memory, so stacks come from its own "
               "frame-pointer walk, at most 127 frames; update the kernel for whole stacks");
    }
    sampler->control = &sampler->bpf->bss->control;
    TRY(shared_array_map(&sampler->counts, sampler->bpf->maps.counts));
    TRY(shared_array_map(&sampler->counters, sampler->bpf->maps.counters));
    return introduce_ourselves(sampler);
}

static struct error *attach_tracepoint(struct bpf_program *program, struct bpf_link **link)
{
    if (bpf_program__autoload(program) && !(*link = bpf_program__attach(program)))
        return error_errno(errno, "cannot attach to %s", bpf_program__section_name(program));
    return NULL;
}

struct error *sampler_attach(struct sampler *sampler)
{
    struct sampler_bpf *bpf = sampler->bpf;

    TRY(attach_tracepoint(bpf->progs.on_fork, &bpf->links.on_fork));
    return attach_tracepoint(bpf->progs.on_exec, &bpf->links.on_exec);
}

void sampler_close(struct sampler *sampler)
{
    shared_array_unmap(&sampler->counts);
    shared_array_unmap(&sampler->counters);
    sampler_bpf__destroy(sampler->bpf);
    libbpf_notices = NULL;
    *sampler = (struct sampler){0};
}

uint64_t map_memory_bytes(const struct bpf_map *map)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fdinfo/%d", bpf_map__fd(map));
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *error = file_read(path, 4 * KIB, &text);
    const char *field = error ? NULL : strstr((const char *)text.items, "memlock:");

    return field ? strtoull(field + strlen("memlock:"), NULL, 10) : 0;
}

static bool takes_samples(const struct sampler *sampler, const struct bpf_program *program)
{
    const struct sampler_bpf *bpf = sampler->bpf;

    return bpf_program__autoload(program) && program != bpf->progs.on_fork &&
           program != bpf->progs.on_exec && program != bpf->progs.introduce_profiler;
}

struct sampler_usage sampler_read_usage(const struct sampler *sampler)
{
    struct sampler_usage usage = {0};
    struct bpf_program *program;
    struct bpf_map *map;

    bpf_object__for_each_map(map, sampler->bpf->obj)
    {
        usage.map_bytes += map_memory_bytes(map);
    }
    bpf_object__for_each_program(program, sampler->bpf->obj)
    {
        struct bpf_prog_info info = {0};
        uint32_t info_len = sizeof(info);

        if (takes_samples(sampler, program) &&
            !bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &info_len)) {
            usage.run_ns += info.run_time_ns;
            usage.run_count += info.run_cnt;
        }
    }
    return usage;
}

struct error *shared_array_map(struct shared_array *array, const struct bpf_map *map)
{
    size_t bytes = (size_t)bpf_map__max_entries(map) * bpf_map__value_size(map);
    void *items = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    if (items == MAP_FAILED)
        return error_errno(errno, "cannot map the BPF array %s", bpf_map__name(map));
    *array = (struct shared_array){items, bytes};
    return NULL;
}

void shared_array_unmap(struct shared_array *array)
{
    if (array->items)
        munmap(array->items, array->bytes);
    *array = (struct shared_array){0};
}

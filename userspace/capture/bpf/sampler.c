#include "capture/bpf/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/file.h"
#include "capture/bpf/source.h"
#include "capture/sources/heap/go_watch.h"
#include "host/host.h"
#include "sampler.skel.h"

#define BYTES_PER_SMALL_TABLE (1 * KIB)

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

static void size_sample_maps(struct sampler *sampler, bool expects_bursts)
{
    struct sampler_bpf *bpf = sampler->bpf;
    struct sampler_settings *settings = (struct sampler_settings *)&bpf->rodata->settings;
    struct sizes sizes =
        sizes_for((struct sizes_wanted){sampler->possible_cpus, settings->clock_period_ns,
                                        expects_bursts, settings->samples_waits});

    sampler->sizes = sizes;
    settings->expects_bursts = expects_bursts;
    settings->slots_per_cpu = sizes.slots_per_cpu;
    settings->seen_slots = sizes.seen_slots;
    settings->ring_bytes = sizes.ring_bytes;
    bpf_map__set_max_entries(bpf->maps.ring, sizes.ring_bytes);
    bpf_map__set_max_entries(bpf->maps.seen, sizes.seen_slots);
    bpf_map__set_max_entries(bpf->maps.counts, sampler->possible_cpus * 2 * sizes.slots_per_cpu);
}

static void configure(struct sampler *sampler, const struct capture_config *config)
{
    const struct capture_target *target = &config->target;
    struct sampler_bpf *bpf = sampler->bpf;

    /* That deadlock takes an interrupt of the kernel's own code. */
    bool is_uprobe =
        (config->probe.text && !config->probe.kernel_symbol) || capture_is_of_heap_alone(config);
    struct sampler_settings settings = {
        .clock_period_ns = capture_period_ns(config),
        .signature_bits = arch_signature_bits(),
        .page_bytes = (uint32_t)getpagesize(),
        .max_kernel_frames = sizes_kernel_frames(),
        .filter_pids = target->pids.len || target->follows_command,
        .filter_tids = target->tids.len > 0,
        .filter_comm = target->comm_regex != NULL,
        .filter_cgroup = target->cgroup_path != NULL,
        .filter_container = target->container_id != NULL,
        .include_idle = config->include_idle,
        .has_timeline = config->has_timeline,
        .samples_waits = config->off_cpu.is_sampled,
        .kernel_walks_user_stack = !is_uprobe && host_user_reads_can_deadlock(),
    };

    settings.uses_tables = config->unwind == UNWIND_AUTO && !settings.kernel_walks_user_stack;
    bpf->rodata->settings = settings;
    size_sample_maps(sampler, false);
    if (settings.uses_tables && KERNEL_UNWIND) {
        uint32_t table_bytes = sampler->sizes.table_bytes;

        bpf_map__set_max_entries(bpf->maps.table_cells, table_bytes / sizeof(union table_cell));
        bpf_map__set_max_entries(bpf->maps.table_places, table_bytes / BYTES_PER_SMALL_TABLE);
        bpf_map__set_max_entries(bpf->maps.layouts, sampler->sizes.layouts);
    }
    bpf_map__set_max_entries(bpf->maps.counters, sampler->possible_cpus);
    if (settings.filter_pids)
        bpf_map__set_max_entries(bpf->maps.target_pids, PID_BITMAP_WORDS);
    if (settings.filter_tids)
        bpf_map__set_max_entries(bpf->maps.target_tids, PID_BITMAP_WORDS);
    if (settings.filter_comm)
        bpf_map__set_max_entries(bpf->maps.refused_comms, COMM_FILTER_MAX_ENTRIES);
    if (settings.filter_container)
        bpf_map__set_max_entries(bpf->maps.refused_cgroups, CONTAINER_FILTER_MAX_ENTRIES);
    bpf_program__set_autoload(bpf->progs.on_sample, capture_uses_clock(config));
    bpf_program__set_autoload(bpf->progs.on_kill_signal, config->heap.is_on);
    bpf_program__set_autoload(bpf->progs.on_oom_victim, config->heap.is_on);
    bpf_program__set_autoload(bpf->progs.on_new_mapping, !ARCH_COUNTS_UNMAPS);
    bpf_program__set_autoload(bpf->progs.on_fork, settings.filter_pids || settings.filter_tids);
    go_watch_configure(sampler, config, config->heap.is_on);
}

void sampler_expect_bursts(struct sampler *sampler)
{
    size_sample_maps(sampler, true);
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

/* Since Linux 6.11 a tail call counts even in code that is never reached. */
static struct error *remove_tail_calls(struct bpf_object *object)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, object)
    {
        size_t count = bpf_program__insn_cnt(program);
        AUTO_FREE struct bpf_insn *code =
            xmemdup(bpf_program__insns(program), count * sizeof(*code));

        for (struct bpf_insn *at = code; at < code + count; at++) {
            if (at->code == (BPF_JMP | BPF_CALL) && !at->src_reg && at->imm == BPF_FUNC_tail_call)
                *at = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0};
        }
        if (bpf_program__set_insns(program, code, count))
            return error_errno(errno, "cannot change the BPF program");
    }
    return NULL;
}

static struct error *open_and_load(struct sampler *sampler, const struct capture_config *config,
                                   uint16_t walkers)
{
    kernel_btf_close(&sampler->kernel_types);
    TRY(kernel_btf_open(&sampler->kernel_types));

    LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = sampler->kernel_types.path);

    sampler->bpf = sampler_bpf__open_opts(&options);
    if (!sampler->bpf)
        return error_errno(errno, "cannot open the BPF program");
    TRY(kernel_btf_fill(&sampler->kernel_types, bpf_object__btf(sampler->bpf->obj)));
    configure(sampler, config);
    sampler->bpf->rodata->settings.other_walkers = walkers;
    if (!walkers)
        TRY(remove_tail_calls(sampler->bpf->obj));

    struct source_list sources = sources_for(config);

    for (size_t i = 0; i < sources.len; i++)
        TRY(sources.items[i]->configure(sampler, config));
    if (sampler_bpf__load(sampler->bpf))
        return error_errno(errno, "the kernel refused the BPF program (--verbose shows its log)");
    return NULL;
}

/* This holds for good, but that the heap's tables may grow. */
static uint64_t sum_map_bytes(const struct sampler *sampler)
{
    uint64_t bytes = 0;
    struct bpf_map *map;

    bpf_object__for_each_map(map, sampler->bpf->obj)
    {
        bytes += map_memory_bytes(map);
    }
    return bytes;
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
    sampler->map_bytes = sum_map_bytes(sampler);
    release_constant(sampler->bpf->skeleton->data, sampler->bpf->skeleton->data_sz);
    sampler->control = &sampler->bpf->bss->control;
    TRY(shared_array_map(&sampler->counts, sampler->bpf->maps.counts));
    TRY(shared_array_map(&sampler->counters, sampler->bpf->maps.counters));
    return introduce_ourselves(sampler);
}

static bool twin_shares(const struct sampler *first, const struct bpf_map *theirs,
                        const struct bpf_map *ours)
{
    const struct sampler_bpf *bpf = first->bpf;

    if (bpf_map__is_internal(theirs))
        return theirs == bpf->maps.bss;
    return bpf_map__type(theirs) != BPF_MAP_TYPE_PERCPU_ARRAY && theirs != bpf->maps.counts &&
           theirs != bpf->maps.counters && theirs != bpf->maps.probe_gates &&
           bpf_map__max_entries(theirs) == bpf_map__max_entries(ours) &&
           bpf_map__map_flags(theirs) == bpf_map__map_flags(ours);
}

struct error *sampler_load_twin(struct sampler *twin, const struct sampler *first,
                                const struct capture_config *config,
                                sampler_configure_fn *configure_twin)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = first->kernel_types.path);
    struct bpf_program *program;
    struct bpf_map *map;
    const struct bpf_map *theirs = NULL;

    *twin = (struct sampler){.bpf = sampler_bpf__open_opts(&options),
                             .control = first->control,
                             .kernel_types = first->kernel_types,
                             .possible_cpus = first->possible_cpus,
                             .clock_offset_ns = first->clock_offset_ns,
                             .is_twin = true};
    if (!twin->bpf)
        return error_errno(errno, "cannot open the BPF program");
    configure(twin, config);
    size_sample_maps(twin, first->bpf->rodata->settings.expects_bursts);
    twin->bpf->rodata->settings.other_walkers = first->bpf->rodata->settings.other_walkers;
    twin->bpf->rodata->settings.yields_to_ticks = true;
    if (!first->bpf->rodata->settings.other_walkers)
        TRY(remove_tail_calls(twin->bpf->obj));
    bpf_object__for_each_program(program, twin->bpf->obj)
    {
        bpf_program__set_autoload(program, false);
    }
    TRY(configure_twin(twin, config));
    bpf_object__for_each_map(map, twin->bpf->obj)
    {
        theirs = bpf_object__next_map(first->bpf->obj, theirs);
        if (!twin_shares(first, theirs, map))
            continue;
        if (bpf_map__reuse_fd(map, bpf_map__fd(theirs)))
            return error_errno(errno, "cannot share the BPF map %s", bpf_map__name(map));
        twin->map_bytes -= map_memory_bytes(map);
    }
    if (sampler_bpf__load(twin->bpf))
        return error_errno(errno, "the kernel refused the BPF program (--verbose shows its log)");
    twin->map_bytes += sum_map_bytes(twin);
    release_constant(twin->bpf->skeleton->data, twin->bpf->skeleton->data_sz);
    TRY(shared_array_map(&twin->counts, twin->bpf->maps.counts));
    return shared_array_map(&twin->counters, twin->bpf->maps.counters);
}

void sampler_close_twin(struct sampler *twin)
{
    shared_array_unmap(&twin->counts);
    shared_array_unmap(&twin->counters);
    sampler_bpf__destroy(twin->bpf);
    *twin = (struct sampler){0};
}

struct error *sampler_attach_tracepoint(struct bpf_program *program, struct bpf_link **link)
{
    if (bpf_program__autoload(program) && !(*link = bpf_program__attach(program)))
        return error_errno(errno, "cannot attach to %s", bpf_program__section_name(program));
    return NULL;
}

struct error *sampler_attach(struct sampler *sampler)
{
    struct sampler_bpf *bpf = sampler->bpf;

    if (sampler->control->needs_mapping_counts)
        TRY(sampler_attach_tracepoint(bpf->progs.on_new_mapping, &bpf->links.on_new_mapping));
    TRY(sampler_attach_tracepoint(bpf->progs.on_fork, &bpf->links.on_fork));
    TRY(sampler_attach_tracepoint(bpf->progs.on_kill_signal, &bpf->links.on_kill_signal));
    TRY(sampler_attach_tracepoint(bpf->progs.on_oom_victim, &bpf->links.on_oom_victim));
    return sampler_attach_tracepoint(bpf->progs.on_exec, &bpf->links.on_exec);
}

void sampler_close(struct sampler *sampler)
{
    shared_array_unmap(&sampler->counts);
    shared_array_unmap(&sampler->counters);
    sampler_bpf__destroy(sampler->bpf);
    kernel_btf_close(&sampler->kernel_types);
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
           program != bpf->progs.on_exec && program != bpf->progs.on_new_mapping &&
           program != bpf->progs.on_kill_signal && program != bpf->progs.on_oom_victim &&
           program != bpf->progs.list_go_processes && program != bpf->progs.on_go_signal &&
           program != bpf->progs.introduce_profiler;
}

struct sampler_usage sampler_read_usage(const struct sampler *sampler)
{
    struct sampler_usage usage = {.map_bytes = sampler->map_bytes};
    struct bpf_program *program;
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

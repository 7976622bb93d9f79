/* The BPF sampler, loaded: its programs, and its maps sized for this host and this rate. */
#pragma once

#include <stdint.h>

#include "abi/control.h"
#include "abi/heap.h"
#include "abi/layout.h"
#include "abi/off_cpu.h"
#include "abi/probe.h"
#include "abi/runtime.h"
#include "abi/sample.h"
#include "base/error.h"
#include "base/notice.h"
#include "capture/bpf/kernel_btf.h"
#include "capture/config.h"
#include "capture/sizes.h"

struct bpf_link;
struct bpf_map;
struct bpf_program;
struct sampler_bpf;

/* A BPF array in our own memory. */
struct shared_array {
    void *items;
    size_t bytes;
};

/* A zeroed one is closed. */
struct sampler {
    struct sampler_bpf *bpf;
    volatile struct sampler_control *control;
    struct shared_array counts;     /* of struct sample */
    struct shared_array counters;   /* of struct sampler_counters */
    struct kernel_btf kernel_types; /* the walkers read the same ones */
    uint32_t possible_cpus;
    struct sizes sizes;
    uint64_t map_bytes;
    int64_t clock_offset_ns; /* the kernel's monotonic clock less ours */
    bool is_twin;
};

struct sampler_usage {
    uint64_t map_bytes;
    uint64_t run_ns;
    uint64_t run_count;
};

/* `notices` must outlive the sampler. After a failure it still has to be closed. */
MUST_USE struct error *sampler_load(struct sampler *sampler, const struct capture_config *config,
                                    const struct notice_sink *notices);

/* For a source's `configure`, where samples can come microseconds apart, long before the kernel has
 * a process's unwind tables. It takes about 32 MiB, and up to 2 MiB more for each CPU. */
void sampler_expect_bursts(struct sampler *sampler);

typedef struct error *sampler_configure_fn(struct sampler *sampler,
                                           const struct capture_config *config);

/* Loads the sampler again, with only the programs that `configure_twin` turns on. The twin has its
 * own working memory and counts, and the maps that `configure_twin` sizes; it shares the rest with
 * `first`, which must outlive it. After a failure it still has to be closed. */
MUST_USE struct error *sampler_load_twin(struct sampler *twin, const struct sampler *first,
                                         const struct capture_config *config,
                                         sampler_configure_fn *configure_twin);
void sampler_close_twin(struct sampler *twin);

/* Does nothing for a program that is not loaded. */
MUST_USE struct error *sampler_attach_tracepoint(struct bpf_program *program,
                                                 struct bpf_link **link);

/* Starts following fork and exec. The filters must be set by then. */
MUST_USE struct error *sampler_attach(struct sampler *sampler);

void sampler_close(struct sampler *sampler);
struct sampler_usage sampler_read_usage(const struct sampler *sampler);

/* What the kernel says that it has allocated for a map. */
uint64_t map_memory_bytes(const struct bpf_map *map);

MUST_USE struct error *shared_array_map(struct shared_array *array, const struct bpf_map *map);
void shared_array_unmap(struct shared_array *array);

/* Where libbpf's messages of the calling thread go; nowhere with NULL. `notices` is borrowed. */
void sampler_log_thread_to(const struct notice_sink *notices);

/* The collector's side of bpf/sampler/gate.h: it opens the gates, and waits for the runs of
 * programs that can be preempted. */
#pragma once

#include "capture/bpf/sampler.h"

/* A zeroed one has no gates. */
struct gates {
    volatile struct probe_gate *items;
    size_t len;
    struct shared_array mapped;
    uint32_t side;
};

/* Before the sampler is loaded. */
void gates_configure(struct sampler *sampler);

MUST_USE struct error *gates_map(struct gates *gates, const struct sampler *sampler);
void gates_unmap(struct gates *gates);

/* An empty list of CPUs stands for all. */
void gates_set_open(struct gates *gates, bool is_open, const struct id_list *cpus);

/* Returns once every run that had begun has ended. */
void gates_barrier(struct gates *gates);

#include "capture/bpf/gates.h"

#include <bpf/libbpf.h>
#include <unistd.h>

#include "sampler.skel.h"

#define BARRIER_POLL_US 50
#define BARRIER_MAX_NS (2 * NS_PER_SECOND)

void gates_configure(struct sampler *sampler)
{
    bpf_map__set_max_entries(sampler->bpf->maps.probe_gates, sampler->possible_cpus);
}

struct error *gates_map(struct gates *gates, const struct sampler *sampler)
{
    TRY(shared_array_map(&gates->mapped, sampler->bpf->maps.probe_gates));
    gates->items = gates->mapped.items;
    gates->len = sampler->possible_cpus;
    return NULL;
}

void gates_unmap(struct gates *gates)
{
    shared_array_unmap(&gates->mapped);
    *gates = (struct gates){0};
}

void gates_set_open(struct gates *gates, bool is_open, const struct id_list *cpus)
{
    for (uint32_t cpu = 0; cpu < gates->len; cpu++)
        gates->items[cpu].is_open = is_open && (!cpus->len || id_list_has(cpus, cpu));
}

/* A task that never gets its CPU back must not stop us. Its sample would reach a later drain. */
static void await_side(struct gates *gates, uint32_t side, uint64_t deadline_ns)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    VEC_FOR_EACH(gate, gates) {
        while (gate->runs >> GATE_SIDE_SHIFT(side) & GATE_FIELD_MASK &&
               clock_ns(CLOCK_MONOTONIC) < deadline_ns)
            usleep(BARRIER_POLL_US);
    }
}

void gates_barrier(struct gates *gates)
{
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + BARRIER_MAX_NS;

    /* A run may have picked its side before the last change, and entered only after it. */
    await_side(gates, gates->side ^ 1, deadline_ns);
    gates->side ^= 1;
    VEC_FOR_EACH(gate, gates)
        gate->side = gates->side;
    await_side(gates, gates->side ^ 1, deadline_ns);
}

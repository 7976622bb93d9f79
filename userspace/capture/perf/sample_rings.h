/* Each CPU's ring of samples, read as one stream in time order.
 *
 * Side-band records have rings of their own, so that a flood of samples cannot push them out. */
#pragma once

#include "base/vec.h"
#include "capture/perf/ring.h"

struct sample_ring {
    uint32_t cpu;
    struct perf_ring buffer;
};

/* A zeroed one with its `config` set is empty. */
struct sample_rings {
    struct perf_ring_config config;
    VEC(struct sample_ring) rings;
    uint8_t wrapped[PERF_RECORD_MAX_BYTES]; /* a record that its ring has in two parts */
};

/* Gives the descriptor that the CPU's events are to send their samples to. */
MUST_USE struct error *sample_rings_add(struct sample_rings *rings, uint32_t cpu, int *ring_fd);
void sample_rings_remove(struct sample_rings *rings, uint32_t cpu);
void sample_rings_free(struct sample_rings *rings);

/* Hands over the records up to `until_ns`, which all have the layout of `attr`. A record is valid
 * for the length of the call. */
void sample_rings_read(struct sample_rings *rings, const struct perf_event_attr *attr,
                       uint64_t until_ns,
                       void (*receive)(void *context, uint32_t type, struct span record),
                       void *context);

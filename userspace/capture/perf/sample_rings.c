#include "capture/perf/sample_rings.h"

#include <stdlib.h>
#include <sys/param.h>

#include "capture/perf/record.h"

/* This much holds a sample's time, and all of any other record that is written here. */
#define RECORD_START_BYTES 128

/* A ring that has a record to give. */
struct pending {
    struct ring_reader reader;
    struct perf_event_header header;
    uint64_t time_ns;
};

struct error *sample_rings_add(struct sample_rings *rings, uint32_t cpu, int *ring_fd)
{
    struct sample_ring ring = {.cpu = cpu};

    TRY(perf_ring_open(&rings->config, cpu, &ring.buffer));
    VEC_PUSH(&rings->rings, ring);
    *ring_fd = ring.buffer.fd;
    return NULL;
}

void sample_rings_remove(struct sample_rings *rings, uint32_t cpu)
{
    VEC_FOR_EACH(ring, &rings->rings) {
        if (ring->cpu == cpu) {
            perf_ring_close(&ring->buffer);
            *ring = rings->rings.items[--rings->rings.len];
            return;
        }
    }
}

void sample_rings_free(struct sample_rings *rings)
{
    VEC_FOR_EACH(ring, &rings->rings)
        perf_ring_close(&ring->buffer);
    VEC_FREE(&rings->rings);
}

/* Returns false where the ring has no further record up to `until_ns`. */
static bool peek(struct pending *pending, const struct perf_event_attr *attr, uint64_t until_ns)
{
    uint8_t room[RECORD_START_BYTES];
    struct record_origin origin;
    struct span body;

    if (!ring_reader_peek(&pending->reader, &pending->header))
        return false;
    record_split(attr,
                 ring_reader_bytes(&pending->reader, MIN(pending->header.size, sizeof(room)), room),
                 &pending->header, &origin, &body);
    pending->time_ns = origin.time_ns;
    return origin.time_ns <= until_ns;
}

void sample_rings_read(struct sample_rings *rings, const struct perf_event_attr *attr,
                       uint64_t until_ns,
                       void (*receive)(void *context, uint32_t type, struct span record),
                       void *context)
{
    AUTO_VEC VEC(struct pending) waiting = {0};

    VEC_FOR_EACH(ring, &rings->rings) {
        struct pending pending = {.reader = ring_reader_begin(ring->buffer.page)};

        if (peek(&pending, attr, until_ns))
            VEC_PUSH(&waiting, pending);
    }
    while (waiting.len) {
        struct pending *first = waiting.items;

        VEC_FOR_EACH(other, &waiting) {
            if (other->time_ns < first->time_ns)
                first = other;
        }
        receive(context, first->header.type,
                ring_reader_bytes(&first->reader, first->header.size, rings->wrapped));
        ring_reader_skip(&first->reader, &first->header);
        if (!peek(first, attr, until_ns))
            *first = waiting.items[--waiting.len];
    }
}

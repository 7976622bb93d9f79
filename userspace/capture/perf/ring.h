/* Reads the ring buffer that the kernel fills with a perf event's records. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"

#define PERF_RECORD_MAX_BYTES UINT16_MAX

/* Goes over the records that a ring held when it began. */
struct ring_reader {
    struct perf_event_mmap_page *page;
    uint64_t tail;
    uint64_t head;
};

struct ring_reader ring_reader_begin(struct perf_event_mmap_page *page);

/* Gives the next record's header. Returns false where none is left. */
bool ring_reader_peek(struct ring_reader *reader, struct perf_event_header *out);

/* The next record's first `len` bytes: in place, or in `room` if the ring wraps inside them. */
struct span ring_reader_bytes(const struct ring_reader *reader, size_t len, uint8_t *room);

/* Gives the next record's place back to the kernel. */
void ring_reader_skip(struct ring_reader *reader, const struct perf_event_header *header);

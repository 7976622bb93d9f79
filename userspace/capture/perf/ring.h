/* The ring buffer that the kernel fills with the records of one CPU's perf events. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

#define PERF_RECORD_MAX_BYTES UINT16_MAX

struct event;
struct event_base;

/* A zeroed one is closed. */
struct perf_ring {
    int fd; /* of a dummy event, to which others send their records */
    struct perf_event_mmap_page *page;
    size_t mapped_bytes;
    struct event *readable;
};

struct perf_ring_config {
    struct event_base *loop;
    struct perf_event_attr attr; /* what the dummy event asks for */
    bool is_cpu_wide; /* otherwise that event is on our own thread, as any user's may be */
    size_t bytes;     /* a power of two */
    size_t wake_bytes;

    /* Runs from the loop each time that `wake_bytes` more have been written. */
    void (*on_filling)(int fd, short what, void *context);
    void *context;
};

/* The error is ENOMEM where we may not lock that much memory. */
MUST_USE struct error *perf_ring_open(const struct perf_ring_config *config, uint32_t cpu,
                                      struct perf_ring *out);
void perf_ring_close(struct perf_ring *ring);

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

/* Puts a file's records in the order of their times.
 *
 * perf empties one CPU's ring after another, and marks the end of each such round. No record is
 * older than the newest of the round before the last, so only two rounds have to be held. */
#pragma once

#include "recording/record_stream.h"

struct held_record {
    uint64_t time_ns;
    uint64_t arrival;
    uint64_t offset; /* where to read it again, if it has no copy */
    uint8_t *copy;
    uint16_t size;
};

/* Set `fd`, which is borrowed, and zero the rest. */
struct record_order {
    int fd;
    VEC(struct held_record) heap;
    size_t held_bytes;
    uint64_t arrivals;
    uint64_t newest_ns;
    uint64_t round_end_ns; /* `newest_ns` at the end of the last round */
    uint64_t ready_ns;
    uint8_t *taken;
};

void record_order_add(struct record_order *order, const struct file_record *record,
                      uint64_t time_ns);
void record_order_end_round(struct record_order *order);
void record_order_end_file(struct record_order *order);

/* Gives the oldest record, if no older one can come or too many are held. It is valid until the
 * next call. */
bool record_order_take(struct record_order *order, struct file_record *out);

void record_order_free(struct record_order *order);

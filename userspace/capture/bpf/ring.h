/* Reads the BPF ring buffer from the loop, a bounded amount at each turn. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct bpf_map;
struct event_base;
struct ring;

/* `data` is borrowed for the length of the call. */
typedef void ring_record_fn(void *context, const void *data, size_t size);

/* After a failure, `*out` still has to be freed. */
MUST_USE struct error *ring_open(struct event_base *loop, const struct bpf_map *map,
                                 ring_record_fn *on_record, void *context, struct ring **out);
void ring_free(struct ring *ring);

/* Hands over records until they add up to `max_bytes`. Returns whether the ring is empty. */
bool ring_consume(struct ring *ring, int64_t max_bytes);

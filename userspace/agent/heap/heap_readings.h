/* Which intervals end with a reading of the heaps, and what the last reading found. */
#pragma once

#include "profile/profile.h"

/* With a zeroed one, the next interval ends with a reading. */
struct heap_readings {
    uint64_t due_ns; /* CLOCK_MONOTONIC */
    uint64_t readings;
    uint64_t resets;
    int64_t unix_ns;
    int64_t inuse_bytes;
};

/* Whether the interval that ends now has a reading: the one that ends nearest to each
 * `period_ns` does. */
bool heap_readings_take_turn(struct heap_readings *readings, uint64_t now_ns, uint64_t interval_ns,
                             uint64_t period_ns);

void heap_readings_note_piece(struct heap_readings *readings, const struct profile *piece);

/* The collector's side of the sampler's count map and counters, which it reads as plain memory. */
#pragma once

#include <stdbool.h>

#include "capture/bpf/sampler.h"
#include "capture/bpf/slot_times.h"

struct count_map {
    const struct sampler *sampler;
    struct slot_times times;
    struct dropped_samples reported[SOURCE_COUNT];
};

typedef void count_map_take_fn(void *context, const struct sample *head);

/* `sampler` is loaded, and borrowed. A zeroed map can be freed too. */
void count_map_init(struct count_map *map, const struct sampler *sampler, bool has_timeline);
void count_map_free(struct count_map *map);

void count_map_note_moment(struct count_map *map, const struct moment_record *moment);

/* Hands over and empties each used slot of a generation that nobody writes any more. */
void count_map_drain(struct count_map *map, uint32_t generation, count_map_take_fn *take,
                     void *context);

/* When a slot that is being drained was counted. The caller frees the list. */
struct time_list count_map_take_times(struct count_map *map, const struct sample *slot);

/* Hands over, for each source, the samples that have found no room since the last call. All that is
 * left of them is their number and their weight. */
void count_map_drain_dropped(struct count_map *map, count_map_take_fn *take, void *context);

uint64_t count_map_samples_taken(const struct count_map *map);

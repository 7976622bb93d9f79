/* Holds back the samples of a process whose mappings or files a helper is late with, as on a cold
 * disk or a slow mount, and then hands them to the finisher in order. */
#pragma once

#include "session/walk/finisher.h"

struct event_base;
struct waiting_room;

struct waiting_room *waiting_room_new(struct event_base *loop, struct process_table *processes,
                                      struct finisher *finisher);

/* Drops the samples that still wait. */
void waiting_room_free(struct waiting_room *room);

/* As finisher_add. */
void waiting_room_add(struct waiting_room *room, struct builder *builder,
                      const struct captured_sample *sample);

/* The time of the oldest sample that waits, or UINT64_MAX. */
uint64_t waiting_room_oldest_ns(const struct waiting_room *room);

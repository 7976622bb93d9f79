/* Checks the stacks that were walked by frame pointers alone, and hands them to the resolver.
 *
 * Such a walk cannot see that a function keeps no frame, and then skips its caller. The unwind
 * tables tell where that may have happened, so a sample may wait for one. */
#pragma once

#include "session/frames/resolver.h"
#include "session/walk/table_cache.h"

struct frame_check;

struct frame_check *frame_check_new(struct resolver *resolver, struct table_cache *tables,
                                    size_t waiting_max_bytes);

/* Drops the samples that still wait. */
void frame_check_free(struct frame_check *check);

/* `sample` has a user stack. It reaches `builder` now or later; the builder waits for it. */
void frame_check_add(struct frame_check *check, struct builder *builder,
                     const struct captured_sample *sample);

/* A table has been read. */
void frame_check_note_table(struct frame_check *check, uint64_t chunk);

/* The time of the oldest sample that waits, or UINT64_MAX. */
uint64_t frame_check_oldest_ns(const struct frame_check *check);

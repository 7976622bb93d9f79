/* Finishes the walks that the kernel could not, and hands all samples to the resolver.
 *
 * A walk that meets code whose table has not been read yet keeps its copy of the stack and goes on
 * when the table is there. So does one whose process's runtime is being inspected. Sampling never
 * waits for either. */
#pragma once

#include <stdint.h>

#include "session/frames/resolver.h"
#include "session/walk/hot_code.h"
#include "session/walk/table_cache.h"

struct finisher;

struct finisher *finisher_new(struct resolver *resolver, struct table_cache *tables,
                              struct hot_code *hot, bool expects_bursts, bool walks_frame_pointers);

/* Drops the walks that still wait. */
void finisher_free(struct finisher *finisher);

/* `sample` reaches `builder` now or later; the builder waits for it. */
void finisher_add(struct finisher *finisher, struct builder *builder,
                  const struct captured_sample *sample);

/* A table has been read. */
void finisher_note_table(struct finisher *finisher, uint64_t chunk);

/* A file has been searched for a runtime, or the wait for one may have run out. */
void finisher_note_inspection(struct finisher *finisher);

/* The time of the oldest sample that waits, or UINT64_MAX. */
uint64_t finisher_oldest_ns(const struct finisher *finisher);

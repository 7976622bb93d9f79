/* Joins what is held to the stacks that allocated it.
 *
 * A block may be held long after its library, its runtime's code or its process has gone. So
 * allocations go to a builder of the ledger's own, which resolves and names them as any sample, and
 * the ledger then keeps each named stack for as long as a block refers to it. */
#pragma once

#include "capture/capture.h"
#include "session/frames/builder.h"
#include "session/stats.h"

struct heap_ledger;

/* `on_named` is as for a builder. */
struct heap_ledger *heap_ledger_new(struct symbolizer *symbolizer, void (*on_named)(void *context),
                                    void *context);

/* The symbolizer must have answered, or have been freed. */
void heap_ledger_free(struct heap_ledger *ledger);

/* Where the heap's samples go until the next cut. */
struct builder *heap_ledger_builder(const struct heap_ledger *ledger);

/* Each stack copy is a site of its own, so a long run meets ever more of them. Once there are many,
 * this takes a glance at the heap, and forgets those that hold nothing. */
void heap_ledger_thin(struct heap_ledger *ledger, struct capture *capture);

/* Takes a glance at the heap, and keeps it if it is the largest since the last cut. `elapsed_ns` is
 * the time since that cut. */
void heap_ledger_seek_peak(struct heap_ledger *ledger, struct capture *capture,
                           uint64_t elapsed_ns);

/* Takes over a reading that was made before the last drain, and closes the builder. */
void heap_ledger_cut(struct heap_ledger *ledger, struct heap_reading *reading);

/* Whether the oldest cut has its names. */
bool heap_ledger_is_ready(struct heap_ledger *ledger);

/* Adds the oldest cut, which is ready, to a profile whose last four sample types are the heap's.
 * It takes over `profile`, and returns the one that replaces it. */
struct profile *heap_ledger_fill(struct heap_ledger *ledger, struct profile *profile);

/* Of the last cut that was filled in. The profile is borrowed until the next one is. */
struct heap_peak heap_ledger_peak(const struct heap_ledger *ledger);

/* The bytes in use at the last cut whose stacks are not known, and stand under [lost]. */
uint64_t heap_ledger_lost_bytes(const struct heap_ledger *ledger);

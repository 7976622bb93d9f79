/* Builds one profile out of samples, and has its frames named.
 *
 * A file's frames are kept at the addresses where the file was first seen loaded, so that all
 * processes share them, wherever each has put the file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/u64_map.h"
#include "capture/measures.h"
#include "process/address_space.h"
#include "profile/frames.h"
#include "runtime/jit/jit_name.h"
#include "runtime/name_cache.h"
#include "symbolize/symbolizer.h"

struct builder;

/* `on_named` runs from the loop each time that the builder stops waiting for names. `measures` is
 * borrowed. */
struct builder *builder_new(struct symbolizer *symbolizer, const struct measures *measures,
                            void (*on_named)(void *context), void *context);

/* The symbolizer must have answered, or have been freed. */
void builder_free(struct builder *builder);

/* Each of these gives a location. The mapping has a file. A frame that `runs_runtime_frames` loses
 * its inlined calls: they work for the runtime's frames, and would show as their callers. */
uint32_t builder_user_frame(struct builder *builder, const struct mapping *mapping,
                            uint64_t address, bool runs_runtime_frames);

/* A frame of only the innermost function at the address, without those that it is inlined into. */
uint32_t builder_innermost_frame(struct builder *builder, const struct mapping *mapping,
                                 uint64_t address);
uint32_t builder_unmapped_frame(struct builder *builder, uint64_t address);
uint32_t builder_marker_frame(struct builder *builder, const char *name);

/* The name of the frame that shows the sample's detail on top of its stack, or NULL. */
const char *builder_detail_frame_name(const struct builder *builder, const struct sample *head);

/* A frame of generated code, called [anon] until it is named. `code_id` tells apart the code that
 * was at one address in different processes or at different times. Returns whether it is new. */
bool builder_jit_frame(struct builder *builder, const struct mapping *mapping, uint64_t address,
                       uint64_t code_id, uint32_t *location);
void builder_name_jit_frame(struct builder *builder, uint32_t location,
                            const struct jit_name *name);

/* A language runtime's frame, which is one location wherever it ran. With NULL, it is [unknown]. */
uint32_t builder_runtime_frame(struct builder *builder, enum frame_runtime runtime,
                               const struct frame_name *name);
void builder_rename_runtime_frame(struct builder *builder, uint32_t location,
                                  const struct frame_name *name);

/* `name` is NULL where the symbolizer is to find it. */
uint32_t builder_kernel_frame(struct builder *builder, uint64_t address, const char *name);

/* Names the frames so far in kernel code that has gone. Later ones there are other locations. */
void builder_name_kernel_code(struct builder *builder, const struct code_region *region);

/* Says what a hash in `cgroup` of later samples stands for. `names` may be empty. */
void builder_note_cgroup(struct builder *builder, uint64_t hash, struct span names);

/* The labels come from `head`, and there are none where it has no name. `executable` may be NULL.
 * Returns the sample. */
uint32_t builder_add_sample(struct builder *builder, const struct sample *head,
                            const char *executable, const uint32_t *locations, size_t count);

/* The same in two steps, for the many sites of one heap. Each has the four values of a heap
 * profile, which were estimated from samples at `rate`. The first function returns the labels. */
uint32_t builder_begin_heap(struct builder *builder, const struct sample *head,
                            const char *executable, int64_t rate);
void builder_add_heap_sample(struct builder *builder, uint32_t labels, const uint32_t *locations,
                             size_t count, const int64_t heap_values[4]);

/* Remembers which sample has the allocations of a site. The map gives its index, plus one. */
void builder_note_heap_site(struct builder *builder, uint64_t site, uint32_t sample, bool is_lost);
const struct u64_map *builder_heap_sites(const struct builder *builder);
void builder_forget_heap_site(struct builder *builder, uint64_t site);

void builder_add_comment(struct builder *builder, const char *text);

/* The time is the kernel's, and stays so in the profile. Returns false if the timeline is full. */
bool builder_add_moment(struct builder *builder, struct profile_moment moment);

bool builder_is_full(const struct builder *builder);

/* Names the frames of files that no process maps any more, so that they can be closed. */
void builder_release_orphans(struct builder *builder, uint64_t now_ns);

/* A promise of one more sample or name, and its fulfilment. */
void builder_expect_sample(struct builder *builder);
void builder_got_sample(struct builder *builder);

/* Asks for all names that are missing, once the promised samples are in. No others may follow. */
void builder_finish(struct builder *builder);
bool builder_is_finishing(const struct builder *builder);

/* The profile of a finished builder, once; NULL while names are awaited. The caller owns it. */
struct profile *builder_take_profile(struct builder *builder);

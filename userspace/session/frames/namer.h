/* Collects a profile's locations that lack names, by file, and chooses when to ask for them. It
 * holds each file until then. */
#pragma once

#include "process/object_file.h"
#include "profile/profile.h"
#include "symbolize/symbolizer.h"

struct namer;

/* `on_named` runs from the loop each time that the last awaited answer has come. */
struct namer *namer_new(struct symbolizer *symbolizer, struct profile *profile,
                        void (*on_named)(void *context), void *context);

/* The symbolizer must have answered, or have been freed. */
void namer_free(struct namer *namer);

/* `file` is NULL for the kernel. */
void namer_add(struct namer *namer, struct object_file *file, uint32_t location);

/* Gives the region's name to the kernel's locations in it that still lack one. */
void namer_name_kernel_code(struct namer *namer, const struct code_region *region);

/* Asks about the files that no process maps any more, so that they can be closed. */
void namer_release_orphans(struct namer *namer, uint64_t now_ns);

/* Nothing may be added afterwards. */
void namer_ask_for_all(struct namer *namer);

bool namer_is_waiting(const struct namer *namer);

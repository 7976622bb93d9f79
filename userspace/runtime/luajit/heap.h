/* Reads LuaJIT's objects from a process that goes on changing them. Objects that belong together
 * lie together, so whole pages are read, and kept while one frame is named. */
#pragma once

#include "base/vec.h"
#include "runtime/luajit/layout.h"
#include "runtime/memory.h"

#define LUAJIT_CACHED_PAGES 64

/* Work is counted in steps, of which a read from a cached page takes one. */
#define LUAJIT_STEPS_PER_PAGE 128

/* Set `memory` and `steps_left`, and zero the rest. */
struct luajit_heap {
    struct target_memory *memory;
    size_t steps_left; /* with none, every read fails */
    uint64_t cached[LUAJIT_CACHED_PAGES];
    uint8_t (*pages)[ARCH_PAGE_BYTES];
};

#define AUTO_LUAJIT_HEAP AUTO(luajit_heap_free)

void luajit_heap_free(struct luajit_heap *heap);

/* Returns whether any steps are left. */
bool luajit_heap_spend(struct luajit_heap *heap, size_t steps);

bool luajit_heap_read(struct luajit_heap *heap, uint64_t address, void *out, size_t len);

/* Gives 0 where the read fails. */
uint64_t luajit_heap_word(struct luajit_heap *heap, uint64_t address);

/* The start of an object, if it has that type. */
bool luajit_heap_object(struct luajit_heap *heap, uint64_t address, enum luajit_type type,
                        void *out, size_t len);

/* A string's text, cut to fit `size`. */
bool luajit_heap_string(struct luajit_heap *heap, uint64_t address, char *out, size_t size);

/* The frame that the walker makes of a C function or a builtin. */
struct runtime_frame luajit_heap_c_frame(struct luajit_heap *heap, uint64_t global,
                                         uint64_t address, const struct luajit_closure *closure);

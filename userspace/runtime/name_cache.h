/* The names of runtime frames, by a key of the caller's. Texts and whole answers are shared.
 *
 * It has two halves. When the newer is full the older is dropped, but for what was used since. */
#pragma once

#include "base/intern.h"
#include "base/u64_map.h"
#include "runtime/runtime.h"

#define NAME_CACHE_MAX_BYTES (4 * MIB)

struct frame_line {
    const char *function;
    const char *file;
    uint32_t start_line;
    uint32_t line;

    /* As in struct runtime_line; all 0 without a source map. */
    uint64_t script_key;
    int32_t start;
    int32_t position;
    int32_t last_position;
};

struct frame_name {
    uint64_t digest; /* equal for equal names, for as long as we run */
    uint8_t is_compiled;
    uint8_t has_guess;
    uint16_t may_hide_callees;
    uint32_t count;
    struct frame_line lines[]; /* the most deeply inlined first */
};

union frame_name_draft {
    struct frame_name name;
    uint8_t room[sizeof(struct frame_name) + RUNTIME_MAX_INLINED * sizeof(struct frame_line)];
};

/* What its `digest` has to be. */
uint64_t frame_name_digest(const struct frame_name *name);

struct name_cache_half {
    struct u64_map by_key;
    struct intern texts;
    struct intern names;
};

/* A zeroed one is empty. Names are valid until the next call. */
struct name_cache {
    struct name_cache_half newer;
    struct name_cache_half older;
};

/* `names` has 1 to RUNTIME_MAX_INLINED lines. */
const struct frame_name *name_cache_put(struct name_cache *cache, uint64_t key,
                                        const struct runtime_names *names);

/* Or NULL. */
const struct frame_name *name_cache_get(struct name_cache *cache, uint64_t key);

void name_cache_remove(struct name_cache *cache, uint64_t key);

size_t name_cache_bytes(const struct name_cache *cache);

/* Leaves it empty. */
void name_cache_free(struct name_cache *cache);

/* A copy of the emulator's global variables, among which `attach` knows each by its shape. */
#pragma once

#include "runtime/beam/build.h"

struct beam_globals {
    const struct beam_build *build;
    const struct beam_release *release;
    struct target_memory *memory;
    uint64_t load_bias;
    struct beam_range range; /* in the process */
    uint64_t *words;
    size_t count;
};

static inline uint64_t beam_global_address(const struct beam_globals *globals, size_t index)
{
    return globals->range.start + index * sizeof(uint64_t);
}

/* Whether a word may point to something that the emulator has allocated. */
static inline bool beam_is_allocated(const struct beam_globals *globals, uint64_t word)
{
    uint64_t in_file = word - globals->load_bias;

    return word % sizeof(uint64_t) == 0 && word >> 24 && !(word >> 48) &&
           in_file >= globals->build->data.start + globals->build->data.bytes;
}

/* The indexes of the words that may be a pointer variable: all, unless it has a symbol. */
static inline struct beam_range beam_global_candidates(const struct beam_globals *globals,
                                                       uint64_t symbol)
{
    uint64_t index = (symbol + globals->load_bias - globals->range.start) / sizeof(uint64_t);

    return symbol && index < globals->count ? (struct beam_range){index, 1}
                                            : (struct beam_range){0, globals->count};
}

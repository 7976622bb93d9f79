/* Reads the text of atoms and of strings. */
#pragma once

#include "runtime/memory.h"

/* The offsets in IndexTable. */
#define BEAM_TABLE_NAME 64
#define BEAM_TABLE_SHIFT 72
#define BEAM_TABLE_BUCKETS 96
#define BEAM_TABLE_SEGMENTS 120
#define BEAM_TABLE_BYTES 128

#define BEAM_ATOM_INDEX_SHIFT 6

struct beam_atoms {
    uint64_t segments;
    bool are_binaries;
};

#define BEAM_ATOM(index) ((uint64_t)(index) << BEAM_ATOM_INDEX_SHIFT | 0xb)

/* Both give UTF-8, cut to fit `size`. */
bool beam_atom_text(const struct beam_atoms *atoms, struct target_memory *memory, uint64_t term,
                    char *out, size_t size);
bool beam_string_text(struct target_memory *memory, uint64_t term, char *out, size_t size);

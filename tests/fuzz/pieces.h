/* An input that is a list of pieces, each at an address: a sparse file, a process's memory, or
 * columns. A target that uses it gets a mutator that changes one piece and moves no other. */
#pragma once

#include "harness.h"

struct piece {
    uint64_t address;
    struct span bytes;
};

struct pieces {
    struct piece *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* The pieces point into `input`. */
void pieces_parse(struct span input, struct pieces *out);

void pieces_append(struct bytes *input, uint64_t address, struct span bytes);

/* Fills `out` from a piece, and with zeros where that is missing or short. */
void pieces_copy(const struct pieces *pieces, size_t index, void *out, size_t len);

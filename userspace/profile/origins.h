/* The source files, or the binaries, that the functions of one or two profiles come from.
 *
 * Two builds seldom have the same paths. A path that only the base has is therefore paired with the
 * one that took its place in the other profile. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/intern.h"

struct origin {
    bool is_in[2];  /* in the profile, and in the base */
    double entries; /* the share of the samples that have their program's entry in it */
    uint32_t successor;
    bool is_paired;
};

/* A zeroed one is of source files, and empty. Origin 0 is the unknown one. */
struct origins {
    bool are_binaries;
    struct intern paths;
    VEC(struct origin) list;
};

/* Spellings that differ only in "." and ".." are one path. "" gives 0. */
uint32_t origins_add(struct origins *origins, const char *path, bool is_base);

const char *origins_path(const struct origins *origins, uint32_t origin);

/* Call it once, after the last origins_add. */
void origins_pair(struct origins *origins);

/* The origin that stands for this one and for its partner. */
static inline uint32_t origins_paired(const struct origins *origins, uint32_t origin)
{
    return origin ? origins->list.items[origin].successor ?: origin : 0;
}

/* Gives each of `count` different origins the shortest end of its path that no other has. */
void origins_shorten(const struct origins *origins, const uint32_t *which, size_t count,
                     const char **ends);

void origins_free(struct origins *origins);

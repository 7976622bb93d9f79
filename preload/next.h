/* The definitions that the program would call without this library. */
#pragma once

#include "modules.h"

struct next {
    struct extent code;
    struct extent module;
    bool is_in_allocator; /* its module is an allocator and nothing else */
};

/* Zero for a function that no module defined when the program started. */
extern struct next nexts[ENTRY_COUNT];

/* Whether the program has a malloc of its own, which no library can interpose. Then only the
 * mappings of its libraries are reported. */
extern bool next_is_bypassed;

/* The module that holds Go's runtime, if one does. */
extern struct extent next_go_module;

/* Fills in the three above. Threads may run it at once, since all write the same values. */
void next_find_all(void);

bool next_is_own_code(word address);

/* Whether a call from `address` is part of an allocation that has had its chance to be sampled. */
bool next_is_nested(word address);

/* Whether a mapping that is made at `address` is one that an allocator hands out in blocks. */
bool next_is_allocator(word address);

/* False beside a program's own malloc, and in a copy of this library that follows another. */
bool next_is_in_charge(void);

const char *next_name(enum entry entry);

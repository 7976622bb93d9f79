/* The functions of allocators, by their names, and what their arguments mean. */
#pragma once

#include <stdbool.h>

#include "abi/heap_probes.h"

struct alloc_name {
    struct alloc_entry entry; /* its call is API_NONE for any other function */
    bool is_operator;         /* new or delete */
};

struct alloc_name alloc_name_find(const char *symbol);

/* Whether the function shows that its file holds jemalloc, tcmalloc or mimalloc. */
bool alloc_name_is_of_replacement(const char *symbol);

/* memset and its kin. An allocator may end by jumping to one. */
bool alloc_name_returns_first_argument(const char *symbol);

/* Whether it is where jemalloc's frees go on when their fast path does not serve. */
bool alloc_name_is_slow_free(const char *symbol);

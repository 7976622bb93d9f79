/* Where the kernel's loaded code begins and ends. kallsyms gives only beginnings. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

#define KERNEL_TAG_MAX_BYTES 64

struct kernel_extent {
    uint64_t start;
    uint64_t end;
    uint64_t load_id;               /* not 0; differs for other code at the same place */
    char tag[KERNEL_TAG_MAX_BYTES]; /* what kallsyms puts in brackets: a module's name, or "bpf" */
};

struct kernel_extents {
    struct kernel_extent *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* `text` is the content of /proc/modules. */
void kernel_extents_add_modules(struct kernel_extents *extents, const char *text);

/* Adds every function of every BPF program. Without CAP_SYS_ADMIN it finds none. */
void kernel_extents_add_bpf(struct kernel_extents *extents);

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* How the sampler that runs inside a process (preload/) reports to BPF.
 *
 * A hook is a function that does nothing, with a uprobe on its first instruction. Its fifth
 * argument says what has happened, so one BPF program serves all hooks. The bits above the kind
 * number the process's calls: one file that is probed under two names runs the program twice. */
#pragma once

#define HEAP_LIBRARY_STEM "cbpfprof-heap"
#define HEAP_LIBRARY_NAME "lib" HEAP_LIBRARY_STEM ".so"
#define HEAP_RATE_VARIABLE "CBPFPROF_HEAP_RATE"
#define HEAP_HOOK_DEFAULT_RATE (512ULL << 10)
#define HEAP_HOOK_MAX_RATE (1ULL << 30)

/* The hooks follow this mark in the file, each in a slot of its own. A change to this header needs
 * a new number in the mark. */
#define HEAP_HOOKS_MARK "cbpfprof hooks 1"
#define HEAP_HOOK_SLOT_BYTES 16
#define HEAP_HOOK_COUNT 3

/* The last slot is followed by eight bytes with the distance from there to a word. That holds this
 * mark in a program whose own malloc bypasses the sampler. */
#define HEAP_BYPASS_MARK 0x6465737361707962ULL

#define HEAP_HOOK_KIND_ARGUMENT 4
#define HEAP_HOOK_KIND_BITS 8

/* Each comment lists the first arguments. */
enum heap_hook_kind {
    HOOK_ALLOC,      /* address, size, weight in bytes */
    HOOK_FREE,       /* address */
    HOOK_MAYBE_FREE, /* address; the start of a realloc, which may fail */
    HOOK_UNDO_FREE,  /* address; that realloc has failed */
    HOOK_MAP,        /* address, size */
    HOOK_UNMAP,      /* address, size */
    HOOK_LIFT,       /* address, size; the start of an mremap */
    HOOK_PLACE,      /* address, size; where that range is now */
};

/* Chooses the instructions at which a call of a function is seen to begin and to end.
 *
 * A return probe would replace the return address on the stack. An exception that unwinds through
 * that address ends the process, our own walk is misled by it, and some kernels return through a
 * system call that seccomp filters kill. So ends are ordinary breakpoints too. They are found by
 * following the function's jumps, also into other functions, to each return at which the stack
 * pointer is what it was at the start.
 *
 * Where it can, a point moves to an instruction that the kernel emulates: an entry forward while
 * the arguments stay in place, and an exit back to the last branches before its return. */
#pragma once

#include "abi/heap_probes.h"
#include "base/bytes.h"
#include "base/u64_list.h"
#include "base/u64_map.h"

enum tail_target {
    TAIL_IS_CODE,   /* to be followed */
    TAIL_IS_IMPORT, /* out of sight */
    TAIL_RETURNS_FIRST_ARGUMENT,
};

struct call_code {
    /* Fills `out` with the code at `address`, and returns how many bytes there were. */
    size_t (*read)(void *context, uint64_t address, uint8_t *out, size_t len);

    /* For a jump that is taken once the function's frame is gone. With `is_slot`, `*target` is
     * where the jump reads its target. For TAIL_IS_CODE, it becomes the address to go on at. */
    enum tail_target (*judge_tail)(void *context, uint64_t *target, bool is_slot);
    void *context;

    /* Sorted. What follows a call that never returns may be data, so no path runs past these. */
    struct u64_list function_ends;
};

/* Adds to `points`, which maps addresses to a struct alloc_point each. The caller frees those. */
void call_points_add(const struct call_code *code, uint64_t start, struct alloc_entry entry,
                     struct u64_map *points);

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The ways from a frame in the code cache to its caller. Each changes the registers only if it
 * finds a return address that can be one. */
#pragma once

#include "runtime/hotspot/x86_64.h"

#define SEARCH_MAX_WORDS 48

INLINE bool hotspot_is_code(struct walk_home *home, uint64_t address)
{
    const struct hotspot_layout *layout = walker_layout(home);

    return hotspot_holds(&layout->code_cache, address);
}

/* `top` is the address just above the return address. */
INLINE bool hotspot_return(struct walk_home *home, struct frame_registers *registers, uint64_t top,
                           bool has_saved_fp)
{
    struct frame_record record;

    if (!walk_read_frame_record(home, top - sizeof(record), &record) ||
        !hotspot_is_code(home, record.return_address))
        return false;
    registers->ip = record.return_address;
    registers->sp = top;
    if (has_saved_fp)
        registers->fp = record.caller_fp;
    return true;
}

/* For code that has pushed an unknown number of words. Dead slots hold old return addresses, so
 * only one whose call goes to this very blob will do. Returns the address above it, or 0. */
INLINE uint64_t hotspot_search(struct walk_home *home, uint64_t from, uint32_t *call)
{
    for (uint64_t i = 0; i < SEARCH_MAX_WORDS; i++) {
        uint64_t word;

        if (!walk_read_word(home, from + 8 * i, &word))
            return 0;
        if (!hotspot_is_code(home, word))
            continue;
        *call = (uint32_t)WALKER_CALL(hotspot_call_before, word);
        if (*call >= CALL_TO_BLOB)
            return from + 8 * i + 8;
    }
    return 0;
}

/* The return address of a frameless routine, which native code may have called too. */
INLINE bool hotspot_pop(struct walk_home *home, struct frame_registers *registers)
{
    uint64_t word;

    if (!walk_read_word(home, registers->sp, &word) || word < ARCH_PAGE_BYTES ||
        word > WALK_MAX_USER_ADDRESS)
        return false;
    registers->ip = word;
    registers->sp += 8;
    return true;
}

/* Adapters and the interpreter's entries move the return address while they rearrange arguments:
 * it is on top of the stack, or else in a register. */
INLINE bool hotspot_moved_return(struct walk_home *home, struct walk_state *state, uint64_t sp)
{
    uint64_t word;

    if (!walk_read_word(home, state->registers.sp, &word))
        return false;
    if (word == state->registers.fp && !walk_read_word(home, state->registers.sp + 8, &word))
        return false;
    if (!hotspot_is_code(home, word) &&
        !(walk_register(home, state, HOTSPOT_RETURN_REGISTER, &word) &&
          hotspot_is_code(home, word)))
        return false;
    state->registers.ip = word;
    state->registers.sp = sp;
    return true;
}

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The user stack walk. It compiles into the BPF program and into userspace.
 *
 * Each of those homes defines struct walk_home and the accessors that are declared here, and owns
 * the loop: the verifier needs it shaped one way, and a replay another. */
#pragma once

#include "abi/sample.h"
#include "arch/arch.h"

/* A frame pointer further than this above the stack pointer is taken for garbage without a read,
 * because a read that faults costs as much as the rest of the sample. */
#define WALK_MAX_FRAME_BYTES (64 << 20)

struct walk_home;

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out);

/* The stack pointer with which the process started, or 0. */
INLINE uint64_t walk_entry_sp(const struct walk_home *home);

/* A return address points past its call, perhaps into the next line or function. */
INLINE uint64_t walk_call_site(uint64_t return_address)
{
    return return_address - 1;
}

/* Moves `registers` to the caller and returns STACK_UNFINISHED, or says how the stack ends.
 * `fp_is_trusted`: the frame pointer came out of a frame record, not out of a register that the
 * code may use for anything. The stack pointer only grows, so no chain can be circular. */
INLINE uint32_t walk_frame_pointer_step(struct walk_home *home, struct frame_registers *registers,
                                        bool fp_is_trusted)
{
    uint64_t fp = registers->fp;
    struct frame_record record;

    if (fp - registers->sp >= WALK_MAX_FRAME_BYTES || fp % sizeof(uint64_t)) {
        bool is_outermost = (fp_is_trusted && !fp) || registers->sp == walk_entry_sp(home);

        return is_outermost ? STACK_WHOLE : TRUNCATED_BAD_FRAME;
    }
    if (!walk_read_frame_record(home, fp, &record))
        return TRUNCATED_STACK_READ;
    if (!record.caller_fp) {
        /* An entry point that sets up a frame has argc, or zero, in place of a return address. */
        if (fp + sizeof(uint64_t) == walk_entry_sp(home) ||
            (fp_is_trusted && !record.return_address))
            return STACK_WHOLE;
    }
    registers->ip = record.return_address;
    registers->sp = fp + sizeof(record);
    registers->fp = record.caller_fp;
    return STACK_UNFINISHED;
}

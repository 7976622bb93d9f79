/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A walk that the kernel could not finish, with all that userspace needs to go on. */
#pragma once

#include "abi/runtime.h"
#include "abi/sample.h"
#include "arch/arch.h"

#define COPY_MAX_PAGES 64

/* A longer stack may owe its size to one huge frame. Until that is known, its copy has so many
 * pages from the inner end, and the rest from the top. */
#define COPY_INNER_PAGES 48

/* For a stack whose top is not known, such as a coroutine's; and the most while the ring fills. */
#define COPY_MODEST_PAGES 8

/* An address further than this above the stack pointer is not the top of the same stack. */
#define STACK_MAX_BYTES (16 << 20)

/* The values of walk_state.all_registers that are not the address of a signal's saved registers. */
enum {
    REGISTERS_LOST,
    REGISTERS_SAMPLED,
};

struct walk_state {
    struct frame_registers registers;

    /* Where the others are. A call loses them, but for a call of a leaf that has saved nothing. */
    uint64_t all_registers;

    uint16_t stack_switches;
    uint16_t was_interrupted; /* by the sample or a signal, so `ip` is no return address */

    /* The frame pointer came out of a frame record, not out of a register that the code may use
     * for anything. With a link register, the stack pointer is then only a lower bound. */
    uint16_t fp_is_trusted;

    uint16_t has_new_goroutine; /* so the outer frames were not called by that one */
};
ASSERT_SIZE(struct walk_state, 48);

/* How far a runtime's walker had come. The rest means nothing unless it had begun. */
struct walker_progress {
    uint64_t state[WALKER_STATE_WORDS];
    struct frame_registers last_frame; /* see WALKER_KNOWS_LAST_FRAME; its `ip` is 0 for none */
    uint32_t has_begun;
    uint16_t is_broken;
    uint16_t is_too_deep;
};

/* Whole pages in the middle of a stack. Zeroed for none. */
struct stack_gap {
    uint64_t start;
    uint64_t bytes;
};

struct stack_copy {
    struct walk_state state;
    struct walker_progress walker;
    uint64_t sampled[ARCH_REGISTER_COUNT];
    uint64_t entry_sp;
    uint64_t start;
    uint64_t end;
    uint64_t present_pages; /* a bit for each, from the one that holds `start` */
    struct stack_gap gap;   /* that it leaves out */
    uint32_t code;          /* at the instruction pointer of `state`, or 0 */
    uint16_t reaches_top;   /* it has all of the stack, which has nothing past `end` */
    uint16_t is_packed;     /* at most a page long, and all present */
    uint8_t bytes[];        /* from `start` if packed, else from the beginning of its page */
};
ASSERT_SIZE(struct stack_copy, 144 + 8 * (WALKER_STATE_WORDS + ARCH_REGISTER_COUNT));

/* The sample's user chain holds the frames so far, down to the one that lacks a rule. */
struct copy_record {
    uint32_t type;
    uint32_t padding;
    uint64_t unmap_count;
    struct sample sample;
    /* A struct stack_copy follows. */
};
ASSERT_SIZE(struct copy_record, 176);

/* A return address points past its call, perhaps into the next line or function. */
INLINE uint64_t walk_call_site(uint64_t return_address)
{
    return return_address - 1;
}

/* Whether a walk has ended at code whose caller nothing in its file tells. */
INLINE bool walk_lacks_rule(uint32_t end)
{
    return end == TRUNCATED_NO_RULE || end == TRUNCATED_NO_FILE ||
           end == TRUNCATED_UNSUPPORTED_RULE || end == TRUNCATED_CORRUPT_TABLE;
}

/* A stack is whole only if its runtime frames are. */
INLINE uint32_t walker_stack_end(uint32_t native_end, bool is_broken, bool is_too_deep)
{
    if (native_end != STACK_WHOLE)
        return native_end;
    if (is_too_deep)
        return TRUNCATED_TOO_DEEP;
    return is_broken ? TRUNCATED_RUNTIME_FRAME : STACK_WHOLE;
}

/* Where a walk starts. `registers` are by DWARF number. */
INLINE struct walk_state walk_state_at(uint64_t ip, const uint64_t registers[ARCH_REGISTER_COUNT])
{
    return (struct walk_state){
        .registers = {.ip = ip,
                      .sp = registers[ARCH_SP_REGISTER],
                      .fp = registers[ARCH_FP_REGISTER],
                      .extra = registers[ARCH_EXTRA_REGISTER]},
        .all_registers = REGISTERS_SAMPLED,
        .was_interrupted = true,
    };
}

INLINE uint64_t stack_copy_base(const struct stack_copy *copy)
{
    return copy->is_packed ? copy->start : copy->start & -(uint64_t)ARCH_PAGE_BYTES;
}

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Unwind tables: for each byte of a file's code, the rule that leads to the caller's frame.
 *
 * A file is cut by offset into chunks, each with a table of its own, so that only code that shows
 * up in samples is ever parsed or loaded. Registers have their DWARF numbers. */
#pragma once

#include "abi/types.h"

#define CHUNK_SHIFT 16
#define CHUNK_BYTES (1 << CHUNK_SHIFT)
#define CHUNK_MAX_ROWS CHUNK_BYTES
#define CHUNK_MAX_RULES 4096

/* The CFA, or canonical frame address, is the caller's stack pointer. */
enum rule_kind {
    RULE_NONE,   /* no table, but known to keep a frame, as JIT code is: follow the frame pointer */
    RULE_OFFSET, /* CFA = base + cfa_offset */
    RULE_DEREFERENCE, /* CFA = *(base + cfa_offset + 8 * index) + cfa_addend */
    RULE_PLT,         /* CFA = base + cfa_offset, and 8 more where ip % 16 >= cfa_addend */
    RULE_CLONE,     /* just after the clone system call: the entry in the child, else RULE_OFFSET */
    RULE_INJECTED,  /* RULE_OFFSET, where a signal handler faked the call of an interrupted frame */
    RULE_SWITCH,    /* RULE_OFFSET, and the caller may be on any other stack */
    RULE_GOROUTINE, /* CFA = m.curg.sched.sp + cfa_addend, with curg at cfa_offset in Go's m */
    RULE_C_CALL,    /* CFA = the stack pointer that Go's asmcgocall has saved + cfa_addend */
    RULE_EXECUTE,   /* RULE_OFFSET, where Go's scheduler gives its thread another goroutine */
    RULE_SIGNAL,    /* a signal trampoline: the stack pointer points to a ucontext */
    RULE_ENTRY,     /* a thread's outermost frame */
    RULE_UNKNOWN,   /* no call frame information, and its instructions prove no rule */
    RULE_UNREAD,    /* its file could not be read */
    RULE_UNSUPPORTED, /* a form that these rules cannot express */
    RULE_CORRUPT,     /* its call frame information could not be read */
};

#define RULE_NO_INDEX 0xff

/* With SAVED_IN_REGISTER: the caller's value is gone. It reads 0, so a frame that needs it ends the
 * stack. */
#define RULE_LOST_REGISTER (-1)

/* Where the caller's value of a register is. */
enum saved_how {
    SAVED_UNCHANGED,
    SAVED_AT_CFA,      /* in memory at CFA + the number */
    SAVED_AT_BASE,     /* in memory at the rule's base register + the number */
    SAVED_IN_REGISTER, /* in the register with that number */
};

/* The registers that a walk carries, beside the stack pointer. */
enum saved_register {
    SAVED_RETURN_ADDRESS,
    SAVED_FP,
    SAVED_EXTRA, /* ARCH_EXTRA_REGISTER */
    SAVED_REGISTER_COUNT,
};

/* Fields that its kind does not use are zero, so that equal rules have equal bytes. */
struct unwind_rule {
    int32_t cfa_offset;
    int16_t cfa_addend;
    int16_t saved[SAVED_REGISTER_COUNT];
    uint8_t saved_how; /* two bits for each saved register, and the flags below */
    uint8_t kind;
    uint8_t base;

    /* In RULE_DEREFERENCE a register, or RULE_NO_INDEX. In RULE_GOROUTINE, 0 or the offset of the
     * caller's link register from m.curg.sched. */
    uint8_t index;
} __attribute__((aligned(8)));
ASSERT_SIZE(struct unwind_rule, 16);

/* The frame pointer's SAVED_AT_BASE counts from the frame pointer, not from the rule's base. gcc
 * has that while it realigns a stack. */
#define RULE_FP_AT_FP 0x80

/* The frame pointer points to the frame's own record, although the rule has another base. */
#define RULE_HAS_FRAME 0x40

#define RULE_SAVED_HOW(rule, which) ((rule)->saved_how >> 2 * (which)&3)

/* Holds from its offset in the chunk up to the next row's. Rows are sorted, and the first has
 * offset 0. */
struct unwind_row {
    uint16_t offset;
    uint16_t rule;
};
ASSERT_SIZE(struct unwind_row, 4);

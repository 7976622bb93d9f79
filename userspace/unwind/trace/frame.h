/* What is known, at one instruction on one path, of a function's registers and stack, and the rule
 * that follows from that. */
#pragma once

#include "abi/unwind_table.h"
#include "unwind/trace/instruction.h"

#define FRAME_MAX_SLOTS 6

enum value_kind {
    VALUE_UNKNOWN,
    VALUE_STACK,      /* the CFA + number */
    VALUE_REALIGNED,  /* what the stack pointer was just after it was rounded down, + number */
    VALUE_CALLERS,    /* the caller's value of the enum saved_register `number` */
    VALUE_STALE_LINK, /* the link register after a call, which only another prologue would save */
    VALUE_NUMBER,     /* a constant, such as an address in the file */
    VALUE_POINTER,    /* the word at the address `number`, as in the GOT */
    VALUE_ENTRY,      /* origin + (any entry of the array at the address `number` << shift) */
};

struct value {
    uint8_t kind;
    int8_t entry_bytes; /* negated if entries have a sign */
    int8_t scale;       /* by which an entry is multiplied */
    uint32_t origin;
    int64_t number;
};

/* A word on the stack that holds a register of the caller, or a copy of the stack pointer. */
struct slot {
    uint8_t place_kind;
    uint8_t content_kind;
    bool was_reloaded;
    int32_t place;
    int32_t content;
};

struct frame {
    struct unwind_rule rule; /* RULE_UNKNOWN once the way to the caller is lost */
    uint64_t tracked;        /* a bit for each register whose value is known */
    int8_t sp_copy;          /* the register that the stack pointer will come back from */
    uint8_t slot_count;
    bool has_grown; /* the stack has been deeper than at the function's entry */
    uint8_t saved;  /* a bit for each enum saved_register that has had a slot */
    struct slot slots[FRAME_MAX_SLOTS];
    struct value values[ARCH_REGISTER_COUNT + 1];
};

struct frame frame_at_entry(void);

/* The register `base` is so far below the CFA. Each saved register lies at its place from the CFA,
 * or for 0 has not been saved. */
struct frame frame_with_slots(int base, int32_t depth_bytes,
                              const int32_t places[SAVED_REGISTER_COUNT]);

/* The rule of code that has saved nothing, with this much stack below its return address. */
struct unwind_rule frame_bare_rule(int32_t depth_bytes);

/* Keeps only what holds throughout a function's body. */
void frame_generalize(struct frame *frame);

struct value frame_value(const struct frame *frame, int reg);

/* Returns false where no function would do this to such a frame. */
bool frame_apply(struct frame *frame, const struct instruction *instruction, uint64_t address);

/* Forgets what a callee may have changed. */
void frame_return_from_call(struct frame *frame);

/* Whether `rule` would find this frame's caller. */
bool frame_agrees(const struct frame *frame, const struct unwind_rule *rule);

/* Whether the stack pointer is `bytes` below the CFA, and all that was saved is restored. */
bool frame_is_level(const struct frame *frame, int bytes);

/* Whether the stack is as it was at the function's entry. */
static inline bool frame_is_bare(const struct frame *frame)
{
    return frame_is_level(frame, ARCH_CALL_PUSHES_BYTES);
}

/* Whether a call from here follows the C ABI. That is taken for granted where nothing tells. */
bool frame_may_call_c(const struct frame *frame);

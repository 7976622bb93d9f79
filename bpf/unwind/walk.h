/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The user stack walk. It compiles into the BPF program and into userspace.
 *
 * Each of those homes defines struct walk_home and the accessors that are declared here, and owns
 * the loop: the verifier needs it shaped one way, and a replay another. */
#pragma once

#include "abi/stack_copy.h"
#include "abi/unwind_table.h"

/* A frame pointer further than this above the stack pointer is taken for garbage without a read,
 * because a read that faults costs as much as the rest of the sample. */
#define WALK_MAX_FRAME_BYTES (64 << 20)

#define WALK_MAX_USER_ADDRESS (1ULL << 57)

/* A signal handler or a call may run on a stack of its own. Elsewhere the stack pointer only grows,
 * so with this limit only Go's switches can go in circles, until the limit on frames. */
#define WALK_MAX_STACK_SWITCHES 2

/* Fields of the Go runtime's `g`, which its assembly and cgo rely on too. */
#define GO_G_STACK_TOP 8
#define GO_G_M 48
#define GO_G_SAVED_SP 56

struct walk_home;

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out);

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out);

/* The stack pointer with which the process started, or 0. */
INLINE uint64_t walk_entry_sp(const struct walk_home *home);

/* A user register at the time of the sample. */
INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number);

/* The first bytes of an interrupted frame's next instruction, or 0. */
INLINE uint32_t walk_read_code(struct walk_home *home, uint64_t address);

INLINE uint64_t walk_signature_bits(void);

/* A return address as the stack or a register holds it, without its signature. */
INLINE uint64_t walk_unsigned(uint64_t return_address)
{
    return ARCH_SIGNS_RETURN_ADDRESSES ? return_address & ~walk_signature_bits() : return_address;
}

/* The address that stands for the current frame, and by which its rule is found. */
INLINE uint64_t walk_frame_address(const struct walk_state *state)
{
    return state->was_interrupted ? state->registers.ip : walk_call_site(state->registers.ip);
}

/* Each step moves to the caller and returns STACK_UNFINISHED, or says how the stack ends.
 * With a link register, the caller's stack pointer is only known to be no lower than this sets. */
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
    registers->ip = walk_unsigned(record.return_address);
    registers->sp = fp + sizeof(record);
    registers->fp = record.caller_fp;
    return STACK_UNFINISHED;
}

/* Returns false where the current frame's value of the register is not known. */
INLINE bool walk_register(struct walk_home *home, const struct walk_state *state, uint32_t number,
                          uint64_t *out)
{
    if (number == ARCH_SP_REGISTER)
        *out = state->registers.sp;
    else if (number == ARCH_FP_REGISTER)
        *out = state->registers.fp;
    else if (number == ARCH_EXTRA_REGISTER)
        *out = state->registers.extra;
    else if (state->all_registers == REGISTERS_LOST ||
             (ARCH_HAS_LINK_REGISTER && number == ARCH_LINK_REGISTER && !state->was_interrupted))
        return false;
    else if (state->all_registers == REGISTERS_SAMPLED)
        *out = walk_sampled_register(home, number);
    else
        return walk_read_word(home, state->all_registers + arch_signal_register_offset(number),
                              out);
    return true;
}

INLINE uint32_t walk_signal_step(struct walk_home *home, struct walk_state *state)
{
    uint64_t saved = state->registers.sp + ARCH_SIGNAL_REGISTERS_OFFSET;
    struct frame_registers interrupted;

    if (!walk_read_word(home, saved + arch_signal_register_offset(ARCH_FP_REGISTER),
                        &interrupted.fp) ||
        !walk_read_word(home, saved + arch_signal_register_offset(ARCH_EXTRA_REGISTER),
                        &interrupted.extra) ||
        !walk_read_word(home, saved + arch_signal_register_offset(ARCH_SP_REGISTER),
                        &interrupted.sp) ||
        !walk_read_word(home, saved + ARCH_SIGNAL_IP_OFFSET, &interrupted.ip))
        return TRUNCATED_STACK_READ;
    /* The stack pointer was a guess. The kernel's own frame record tells whether it was right. */
    if (ARCH_HAS_LINK_REGISTER && state->fp_is_trusted) {
        uint64_t fp;

        if (!walk_read_word(home, state->registers.fp, &fp) || fp != interrupted.fp || !fp)
            return TRUNCATED_BAD_FRAME;
    }
    if (interrupted.sp - saved >= WALK_MAX_FRAME_BYTES &&
        ++state->stack_switches > WALK_MAX_STACK_SWITCHES)
        return TRUNCATED_BAD_FRAME;
    state->registers = interrupted;
    state->all_registers = saved;
    state->was_interrupted = true;
    state->fp_is_trusted = false;
    return STACK_UNFINISHED;
}

/* `*value` is the current frame's on entry, and the caller's on return. */
INLINE uint32_t walk_restore(struct walk_home *home, const struct walk_state *state,
                             const struct unwind_rule *rule, enum saved_register which,
                             uint64_t base, uint64_t cfa, uint64_t *value)
{
    uint32_t how = RULE_SAVED_HOW(rule, which);
    int64_t number = rule->saved[which];

    if (how == SAVED_UNCHANGED)
        return STACK_UNFINISHED;
    if (how == SAVED_IN_REGISTER && number == RULE_LOST_REGISTER) {
        *value = 0;
        return STACK_UNFINISHED;
    }
    if (how == SAVED_IN_REGISTER)
        return walk_register(home, state, (uint32_t)number, value) ? STACK_UNFINISHED
                                                                   : TRUNCATED_UNSUPPORTED_RULE;
    return walk_read_word(home, (how == SAVED_AT_CFA ? cfa : base) + (uint64_t)number, value)
               ? STACK_UNFINISHED
               : TRUNCATED_STACK_READ;
}

/* The stack pointer that the thread's goroutine saved when it moved to the thread's own stack. With
 * no goroutine, the thread has gone on into the scheduler, and this frame is its outermost.
 * `*base` becomes the address of the goroutine's saved registers. */
INLINE uint32_t walk_goroutine_sp(struct walk_home *home, const struct unwind_rule *rule,
                                  uint64_t *base, uint64_t *sp)
{
    uint64_t g = walk_sampled_register(home, ARCH_GO_G_REGISTER);
    uint64_t m;

    if (!walk_read_word(home, g + GO_G_M, &m) ||
        !walk_read_word(home, m + (uint64_t)(int64_t)rule->cfa_offset, &g))
        return TRUNCATED_STACK_READ;
    if (!g)
        return STACK_WHOLE;
    *base = g + GO_G_SAVED_SP;
    return walk_read_word(home, *base, sp) ? STACK_UNFINISHED : TRUNCATED_STACK_READ;
}

/* asmcgocall keeps a depth in a goroutine's stack and that goroutine, or a stack pointer and 0. */
INLINE uint32_t walk_c_call_sp(struct walk_home *home, uint64_t *sp)
{
    struct frame_record words;

    if (!walk_read_frame_record(home, *sp, &words))
        return TRUNCATED_STACK_READ;

    uint64_t depth = ARCH_HAS_LINK_REGISTER ? words.return_address : words.caller_fp;
    uint64_t g = ARCH_HAS_LINK_REGISTER ? words.caller_fp : words.return_address;

    if (!g) {
        *sp = depth;
        return STACK_UNFINISHED;
    }
    if (!walk_read_word(home, g + GO_G_STACK_TOP, sp))
        return TRUNCATED_STACK_READ;
    *sp -= depth;
    return STACK_UNFINISHED;
}

/* Turns `*cfa` from base + cfa_offset into the frame's CFA, for the rare kinds where they differ.
 */
INLINE uint32_t walk_adjust_cfa(struct walk_home *home, const struct walk_state *state,
                                const struct unwind_rule *rule, uint64_t *base, uint64_t *cfa)
{
    uint64_t value = 0;

    if (rule->kind == RULE_INJECTED || rule->kind == RULE_SWITCH || rule->kind == RULE_EXECUTE)
        return STACK_UNFINISHED;
    if (rule->kind == RULE_GOROUTINE && state->has_new_goroutine)
        return STACK_WHOLE;
    if (rule->kind == RULE_GOROUTINE || rule->kind == RULE_C_CALL) {
        uint32_t end = rule->kind == RULE_GOROUTINE ? walk_goroutine_sp(home, rule, base, cfa)
                                                    : walk_c_call_sp(home, cfa);

        *cfa += (uint64_t)(int64_t)rule->cfa_addend;
        return end;
    }
    if (rule->kind == RULE_PLT) {
        if ((int64_t)(state->registers.ip % 16) >= rule->cfa_addend)
            *cfa += sizeof(uint64_t);
        return STACK_UNFINISHED;
    }
    if (rule->kind == RULE_CLONE) {
        if (!walk_register(home, state, ARCH_RESULT_REGISTER, &value))
            return TRUNCATED_UNSUPPORTED_RULE;
        return value ? STACK_UNFINISHED : STACK_WHOLE;
    }
    if (rule->index != RULE_NO_INDEX && !walk_register(home, state, rule->index, &value))
        return TRUNCATED_UNSUPPORTED_RULE;
    if (!walk_read_word(home, *cfa + value * sizeof(uint64_t), cfa))
        return TRUNCATED_STACK_READ;
    *cfa += (uint64_t)(int64_t)rule->cfa_addend;
    return STACK_UNFINISHED;
}

INLINE bool walk_may_switch(const struct unwind_rule *rule)
{
    return rule->kind == RULE_SWITCH || rule->kind == RULE_GOROUTINE || rule->kind == RULE_C_CALL;
}

/* A caller's frame lies a little above its callee's, or on another stack altogether. */
INLINE uint32_t walk_check_cfa(struct walk_state *state, const struct unwind_rule *rule,
                               uint64_t cfa)
{
    uint64_t rise = cfa - state->registers.sp;

    if (rise - 1 < WALK_MAX_FRAME_BYTES)
        return STACK_UNFINISHED;
    /* Go's stacks lie close together, and calls between Go and C nest to any depth. */
    if (walk_may_switch(rule))
        return STACK_UNFINISHED;
    /* An interrupted frame may be empty, as vfork's is, or be leaving, as longjmp's is. Then its
     * return address is not where a call puts it. */
    if (state->was_interrupted && RULE_SAVED_HOW(rule, SAVED_RETURN_ADDRESS) != SAVED_AT_CFA)
        return STACK_UNFINISHED;
    /* So may a frame that calls a leaf, with its own return address in another register. */
    if (ARCH_HAS_LINK_REGISTER && !rise &&
        RULE_SAVED_HOW(rule, SAVED_RETURN_ADDRESS) == SAVED_IN_REGISTER)
        return STACK_UNFINISHED;
    if (-rise < WALK_MAX_FRAME_BYTES || ++state->stack_switches > WALK_MAX_STACK_SWITCHES)
        return TRUNCATED_BAD_FRAME;
    return STACK_UNFINISHED;
}

/* After a step by the frame pointer, finds the stack pointer from the frame's own record. */
INLINE bool walk_recover_sp(const struct walk_state *state, const struct unwind_rule *rule,
                            uint64_t *sp)
{
    int64_t record = rule->saved[SAVED_FP];

    if (RULE_SAVED_HOW(rule, SAVED_FP) == SAVED_AT_CFA)
        record += rule->cfa_offset;
    *sp = state->registers.fp - (uint64_t)record;
    /* A Go frame begins just above its record, and so below the end of it. */
    return *sp + sizeof(uint64_t) - state->registers.sp < WALK_MAX_FRAME_BYTES &&
           rule->saved[SAVED_FP] + (int)sizeof(uint64_t) == rule->saved[SAVED_RETURN_ADDRESS];
}

/* Go stops a function that may have no frame, and keeps its link register in memory. That stands
 * in for a signal's saved registers: Go's rules ask for no other. */
INLINE void walk_find_go_link(struct walk_state *state, const struct unwind_rule *rule,
                              uint64_t base)
{
    uint64_t address = state->registers.sp - ARCH_GO_INJECTED_BYTES;

    if (rule->kind == RULE_GOROUTINE && rule->index)
        address = base + rule->index;
    else if (rule->kind != RULE_INJECTED)
        return;
    state->all_registers = address - arch_signal_register_offset(ARCH_LINK_REGISTER);
    state->was_interrupted = true;
}

INLINE uint32_t walk_cfa_step(struct walk_home *home, struct walk_state *state,
                              const struct unwind_rule *rule)
{
    struct frame_registers caller = state->registers;
    uint32_t end = STACK_UNFINISHED;
    uint64_t base;

    if (!walk_register(home, state, rule->base, &base))
        return TRUNCATED_UNSUPPORTED_RULE;
    if (ARCH_HAS_LINK_REGISTER && state->fp_is_trusted && rule->base == ARCH_SP_REGISTER &&
        !walk_recover_sp(state, rule, &base))
        return TRUNCATED_BAD_FRAME;
    caller.sp = base + (uint64_t)(int64_t)rule->cfa_offset;
    if (rule->kind != RULE_OFFSET)
        end = walk_adjust_cfa(home, state, rule, &base, &caller.sp);
    if (end != STACK_UNFINISHED)
        return end;

    end = walk_check_cfa(state, rule, caller.sp);
    if (end != STACK_UNFINISHED)
        return end;
    end = walk_restore(home, state, rule, SAVED_EXTRA, base, caller.sp, &caller.extra);
    if (end == STACK_UNFINISHED)
        end =
            walk_restore(home, state, rule, SAVED_FP,
                         rule->saved_how & RULE_FP_AT_FP ? caller.fp : base, caller.sp, &caller.fp);
    if (end == STACK_UNFINISHED)
        end = walk_restore(home, state, rule, SAVED_RETURN_ADDRESS, base, caller.sp, &caller.ip);
    if (end != STACK_UNFINISHED)
        return end;
    if (RULE_SAVED_HOW(rule, SAVED_RETURN_ADDRESS) == SAVED_UNCHANGED)
        return TRUNCATED_CORRUPT_TABLE;
    caller.ip = walk_unsigned(caller.ip);
    /* An entry that clears both registers may jump on, and so leave no frame of its own. */
    if (ARCH_HAS_LINK_REGISTER && !caller.ip && !caller.fp)
        return STACK_WHOLE;
    if (caller.ip < ARCH_PAGE_BYTES || caller.ip > WALK_MAX_USER_ADDRESS)
        return TRUNCATED_NOT_CODE;
    /* Whatever register a caller keeps its frame in, a subroutine with no stack of its own has had
     * nowhere to save, and so has left alone. The assembly of OpenSSL and dav1d relies on that. */
    if (caller.sp - state->registers.sp > ARCH_CALL_PUSHES_BYTES)
        state->all_registers = REGISTERS_LOST;
    state->registers = caller;
    state->was_interrupted = rule->kind == RULE_INJECTED;
    state->fp_is_trusted = false;
    if (ARCH_HAS_LINK_REGISTER)
        walk_find_go_link(state, rule, base);
    return STACK_UNFINISHED;
}

/* For a frame with RULE_NONE. JIT code keeps a frame, but not in its first and last instructions,
 * where the frame pointer would skip its caller. Returns whether it has moved to that caller. */
INLINE bool walk_jit_edge_step(struct walk_home *home, struct walk_state *state)
{
    if (!state->was_interrupted)
        return false;

    enum frame_edge edge = arch_frame_edge(walk_read_code(home, state->registers.ip));
    uint64_t sp = state->registers.sp;
    uint64_t word;

    if (edge == EDGE_NONE)
        return false;
    if (edge == EDGE_FP_SAVED) {
        if (!walk_read_word(home, sp, &word) || word != state->registers.fp)
            return false;
        sp += sizeof(uint64_t);
    }
    if (ARCH_HAS_LINK_REGISTER ? !walk_register(home, state, ARCH_LINK_REGISTER, &word)
                               : !walk_read_word(home, sp, &word))
        return false;
    state->registers.ip = walk_unsigned(word);
    state->registers.sp = sp + ARCH_CALL_PUSHES_BYTES;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    state->fp_is_trusted = ARCH_HAS_LINK_REGISTER && edge == EDGE_FP_SAVED;
    return true;
}

/* A step by the current frame's rule. `*frame` is that frame's address: the kernel "returns" to
 * the very start of a signal trampoline, which no call precedes, so there it is set right. */
INLINE uint32_t walk_step(struct walk_home *home, struct walk_state *state,
                          const struct unwind_rule *rule, uint64_t *frame)
{
    uint32_t end;

    switch (rule->kind) {
    case RULE_EXECUTE:
        state->has_new_goroutine = true;
        __attribute__((fallthrough));
    case RULE_OFFSET:
    case RULE_DEREFERENCE:
    case RULE_PLT:
    case RULE_CLONE:
    case RULE_INJECTED:
    case RULE_SWITCH:
    case RULE_GOROUTINE:
    case RULE_C_CALL:
        return walk_cfa_step(home, state, rule);
    case RULE_NONE:
        end = walk_frame_pointer_step(home, &state->registers, state->fp_is_trusted);
        state->all_registers = REGISTERS_LOST;
        state->was_interrupted = false;
        state->fp_is_trusted = true;
        return end;
    case RULE_SIGNAL:
        *frame = state->registers.ip;
        return walk_signal_step(home, state);
    case RULE_ENTRY:
        return STACK_WHOLE;
    case RULE_UNKNOWN:
        /* The frame pointer may be an outer function's, which would skip callers unnoticed. */
        return state->registers.sp == walk_entry_sp(home) ? STACK_WHOLE : TRUNCATED_NO_RULE;
    case RULE_UNREAD:
        return TRUNCATED_NO_FILE;
    case RULE_UNSUPPORTED:
        return TRUNCATED_UNSUPPORTED_RULE;
    default:
        return TRUNCATED_CORRUPT_TABLE;
    }
}

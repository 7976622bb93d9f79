/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* How to leave a managed function on x86-64.
 *
 * Frame pointers do not do: a small optimized method keeps none, even if it makes calls, and one
 * that was replaced on the stack has two frame records. But every function has unwind information
 * in Windows's format, which lists the steps of its prologue, the last one first. Epilogues are
 * known by their instructions. */
#pragma once

#include "runtime/dotnet/work.h"

#define DOTNET_MAX_POPS 8

/* The bytes of an UNWIND_INFO's header. */
enum {
    UNWIND_VERSION,
    UNWIND_PROLOGUE_BYTES,
    UNWIND_CODE_COUNT,
    UNWIND_FRAME
};

#define UNWIND_VERSION_MASK 0x27 /* with the flag of a chain, which a method's cold part has */

enum unwind_operation {
    UNWIND_PUSH = 0,
    UNWIND_ALLOCATE_LARGE = 1,
    UNWIND_ALLOCATE_SMALL = 2,
    UNWIND_SET_FP = 3,
    UNWIND_SAVE = 4,
    UNWIND_SAVE_FAR = 5,
    UNWIND_SET_FP_FAR = 11, /* .NET's own */
};

/* As instructions number them. */
#define X86_RBX 3
#define X86_RBP 5

/* Sets `function_bytes`. */
INLINE bool dotnet_measure_function(struct walk_home *home)
{
    struct dotnet_work *work = dotnet_work(home);

    work->function_bytes = work->function.end - work->function.begin;
    return work->function.end >= work->function.begin;
}

INLINE void dotnet_note_saved(struct dotnet_work *work, uint64_t number, int64_t place)
{
    if (number == X86_RBP)
        work->saved_fp = place;
    if (number == X86_RBX)
        work->saved_extra = place;
}

/* Takes back the step numbered `index`, if the function has got past it at `offset`. */
WALKER_ROUTINE(dotnet_undo_step, uint64_t offset)
{
    WALKER_ENTER(DOTNET_MISSING);

    struct dotnet_work *work = dotnet_work(home);

    if (work->index >= work->count)
        return DOTNET_FOUND;

    const uint16_t *code =
        &work->unwind_codes[walker_opaque(work->index) % DOTNET_MAX_UNWIND_CODES];
    uint32_t operation = code[0] >> 8 & 15;
    uint32_t argument = code[0] >> 12;
    bool is_far = operation == UNWIND_SAVE_FAR || operation == UNWIND_SET_FP_FAR ||
                  (operation == UNWIND_ALLOCATE_LARGE && argument);
    int64_t number = is_far ? code[1] | (int64_t)code[2] << 16 : code[1] * 8LL;

    work->index += is_far                                                           ? 3
                   : operation == UNWIND_SAVE || operation == UNWIND_ALLOCATE_LARGE ? 2
                                                                                    : 1;
    if (operation > UNWIND_SAVE_FAR && operation != UNWIND_SET_FP_FAR)
        return DOTNET_MISSING;
    if (offset < (code[0] & 0xff))
        return DOTNET_GO_ON;
    if (operation == UNWIND_PUSH) {
        dotnet_note_saved(work, argument, work->top);
        work->top += 8;
    } else if (operation == UNWIND_ALLOCATE_SMALL) {
        work->top += 8 + 8 * argument;
    } else if (operation == UNWIND_ALLOCATE_LARGE) {
        work->top += number;
    } else if (operation == UNWIND_SAVE || operation == UNWIND_SAVE_FAR) {
        dotnet_note_saved(work, argument, work->bottom + number);
    } else {
        if ((work->unwind_header[UNWIND_FRAME] & 15) != X86_RBP)
            return DOTNET_MISSING;
        work->top = work->bottom = -16 * (is_far ? number : work->unwind_header[UNWIND_FRAME] >> 4);
        work->site.exit = DOTNET_EXIT_BY_FP;
    }
    return DOTNET_GO_ON;
}

INLINE int dotnet_undo_prologue(struct walk_home *home, uint64_t offset)
{
    struct dotnet_work *work = dotnet_work(home);
    uint64_t address = work->section.begin + work->function.unwind_info;
    int outcome = DOTNET_GO_ON;

    if (!DOTNET_READ(home, address, unwind_header))
        return DOTNET_UNREAD;

    uint64_t count = walker_opaque(work->unwind_header[UNWIND_CODE_COUNT]);

    if ((work->unwind_header[UNWIND_VERSION] & UNWIND_VERSION_MASK) != 1 ||
        count > DOTNET_MAX_UNWIND_CODES)
        return DOTNET_MISSING;
    if (!walker_read(home, address + sizeof(work->unwind_header), work->unwind_codes,
                     count * sizeof(uint16_t)))
        return DOTNET_UNREAD;
    work->index = 0;
    work->count = count;
    for (int round = 0; round <= DOTNET_MAX_UNWIND_CODES && outcome == DOTNET_GO_ON; round++)
        outcome = WALKER_CALL(dotnet_undo_step, offset);
    return outcome;
}

/* Runs the instruction at `index` in `code`, if it is a pop. */
WALKER_ROUTINE(dotnet_run_pop, uint64_t index)
{
    WALKER_ENTER(false);

    struct dotnet_work *work = dotnet_work(home);
    const uint8_t *code = &work->code[walker_opaque(index) % DOTNET_CODE_BYTES];
    bool is_high = code[0] == 0x41;

    if (((is_high ? code[1] : code[0]) & 0xf8) != 0x58)
        return false;
    if (!is_high)
        dotnet_note_saved(work, code[0] & 7, work->top);
    work->top += 8;
    work->index = index + 1 + is_high;
    return true;
}

/* A return, or a tail call. The jump of a `switch` goes through a register, with no REX.W. */
INLINE bool dotnet_leaves_function(const struct dotnet_work *work, uint64_t offset)
{
    const uint8_t *code = work->code;
    uint8_t prefix = (code[0] & 0xf0) == 0x40 ? code[0] : 0;
    uint8_t opcode = prefix ? code[1] : code[0];
    uint8_t operand = prefix ? code[2] : code[1];

    if (code[0] == 0xe9) {
        uint32_t distance = code[1] | code[2] << 8 | code[3] << 16 | (uint32_t)code[4] << 24;
        int64_t target = (int64_t)offset + 5 + (int32_t)distance;

        return target <= 0 || (uint64_t)target >= work->function_bytes;
    }
    return code[0] == 0xc3 ||
           (opcode == 0xff && (operand & 0x38) == 0x20 && (operand < 0xc0 || prefix & 8));
}

/* An epilogue frees its frame by one instruction. Then come pops, which no other code has. */
INLINE int dotnet_finish_epilogue(struct walk_home *home, uint64_t offset)
{
    struct dotnet_work *work = dotnet_work(home);
    uint64_t len = walker_opaque(work->function_bytes - offset);

    if (len > DOTNET_CODE_BYTES)
        len = DOTNET_CODE_BYTES;
    __builtin_memset(work->code, 0, sizeof(work->code));
    if (!walker_read(home, work->section.begin + work->function.begin + offset, work->code, len))
        return DOTNET_UNREAD;
    work->index = 0;
    for (int round = 0; round < DOTNET_MAX_POPS && WALKER_CALL(dotnet_run_pop, work->index);)
        round++;
    return work->index || dotnet_leaves_function(work, offset) ? DOTNET_FOUND : DOTNET_MISSING;
}

/* Returns false where the slot cannot be expressed. */
INLINE bool dotnet_set_slot(uint8_t *slot, int64_t cfa, int64_t place)
{
    uint64_t words = place == DOTNET_NOT_SAVED ? 0 : (uint64_t)(cfa - place) / 8;

    *slot = (uint8_t)words;
    return words <= 0xff;
}

/* Says in `site` how to leave `function`, whose next instruction is at `ip`. */
INLINE int dotnet_find_exit(struct walk_home *home, uint64_t ip, uint64_t was_interrupted)
{
    struct dotnet_work *work = dotnet_work(home);
    struct dotnet_site *site = &work->site;
    uint64_t offset = ip - work->section.begin - work->function.begin;

    work->top = work->bottom = 0;
    work->saved_fp = work->saved_extra = DOTNET_NOT_SAVED;
    site->exit = DOTNET_EXIT_BY_SP;

    int outcome = was_interrupted ? dotnet_finish_epilogue(home, offset) : DOTNET_MISSING;

    if (outcome == DOTNET_MISSING)
        outcome = dotnet_undo_prologue(home, offset);

    int64_t cfa = work->top + 8;

    site->cfa_offset = (int32_t)cfa;
    if (outcome != DOTNET_FOUND || (uint64_t)cfa >= WALK_MAX_FRAME_BYTES ||
        !dotnet_set_slot(&site->fp_slot, cfa, work->saved_fp) ||
        !dotnet_set_slot(&site->extra_slot, cfa, work->saved_extra))
        site->exit = DOTNET_EXIT_UNKNOWN;
    return outcome == DOTNET_UNREAD ? DOTNET_UNREAD : DOTNET_FOUND;
}

/* Whether the last `len` bytes of `code` are an indirect call, without its prefix. */
INLINE bool dotnet_is_indirect_call(uint64_t code, uint32_t len)
{
    uint64_t bytes = code >> 8 * (8 - len);
    uint32_t mode = bytes >> 14 & 3;
    uint32_t base = bytes >> 8 & 7;
    uint32_t has_index = mode != 3 && base == 4;

    if (has_index)
        base = bytes >> 16 & 7;

    uint32_t displacement = mode == 1 ? 1 : mode == 2 || (!mode && base == 5) ? 4 : 0;

    return (bytes & 0x38ff) == 0x10ff && len == 2 + has_index + displacement;
}

/* `code` is the eight bytes before an address. */
WALKER_ROUTINE(dotnet_ends_in_call, uint64_t code)
{
    WALKER_ENTER(false);

    for (uint32_t len = 2; len <= 7; len++) {
        if (dotnet_is_indirect_call(code, len))
            return true;
    }
    return (uint8_t)(code >> 24) == 0xe8;
}

INLINE bool dotnet_restore(struct walk_home *home, uint64_t cfa, uint64_t slot, uint64_t *value)
{
    return !slot || walk_read_word(home, cfa - 8 * slot, value);
}

/* Moves `caller`, which has the frame's own registers at first, as `site` says. */
INLINE bool dotnet_leave(struct walk_home *home, const struct walk_state *state,
                         struct frame_registers *caller)
{
    const struct dotnet_site *site = &dotnet_work(home)->site;
    uint64_t base = site->exit == DOTNET_EXIT_BY_FP ? caller->fp : caller->sp;
    uint64_t cfa = base + (uint64_t)(int64_t)site->cfa_offset;

    caller->sp = cfa;
    return site->exit != DOTNET_EXIT_UNKNOWN &&
           cfa - state->registers.sp - 1 < WALK_MAX_FRAME_BYTES &&
           dotnet_restore(home, cfa, site->extra_slot, &caller->extra) &&
           dotnet_restore(home, cfa, site->fp_slot, &caller->fp) &&
           walk_read_word(home, cfa - 8, &caller->ip);
}

/* A stub calls nothing, and pushes at most so many words before it jumps on. */
#define DOTNET_STUB_MAX_PUSHES 2

/* Sets `ip` and `sp` to a stub's caller's, supposing that it has made so many pushes. */
INLINE bool dotnet_stub_caller(struct walk_home *home, const struct walk_state *state,
                               uint64_t pushes, uint64_t *ip, uint64_t *sp)
{
    *sp = state->registers.sp + 8 * pushes + 8;
    return walk_read_word(home, *sp - 8, ip);
}

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* How to leave a managed function on arm64.
 *
 * Frame pointers do not do: an exception handler runs with its method's, and a frame record may be
 * anywhere in its frame. But every function has unwind information in Windows's format. That is a
 * header, a word for each epilogue, and lists of codes. One code stands for one instruction. The
 * prologue's list comes first and runs backwards, so every list is in the order of leaving. */
#pragma once

#include "runtime/dotnet/work.h"

/* In `extra_slot`: x19 is saved too far down to say where. */
#define DOTNET_SLOT_LOST 0xff

#define UNWIND_MAX_STEPS 48

/* A function's length or an epilogue's start, in instructions. */
#define UNWIND_OFFSET_MASK 0x3ffff

#define UNWIND_IS_PACKED 3 /* in `unwind_info`; .NET's compilers never pack it */
#define UNWIND_VERSION_MASK (3 << 18)
#define UNWIND_ENDS_IN_EPILOGUE (1 << 21) /* its only one; the count of them is then its list */

/* Each is the lowest first byte of its codes. With PUSH, the store also lowers sp. */
enum unwind_code {
    UNWIND_ALLOCATE_SMALL = 0x00,
    UNWIND_PUSH_FIRST_PAIR = 0x20,
    UNWIND_SAVE_RECORD = 0x40,
    UNWIND_PUSH_RECORD = 0x80,
    UNWIND_ALLOCATE_MEDIUM = 0xc0,
    UNWIND_SAVE_PAIR = 0xc8,
    UNWIND_PUSH_PAIR = 0xcc,
    UNWIND_SAVE_ONE = 0xd0,
    UNWIND_PUSH_ONE = 0xd4,
    UNWIND_SAVE_WITH_LINK = 0xd6,
    UNWIND_SAVE_FLOAT_PAIR = 0xd8,
    UNWIND_PUSH_FLOAT_PAIR = 0xda,
    UNWIND_SAVE_FLOAT = 0xdc,
    UNWIND_PUSH_FLOAT = 0xde,
    UNWIND_ALLOCATE_VECTORS = 0xdf,
    UNWIND_ALLOCATE_LARGE = 0xe0,
    UNWIND_SET_FP = 0xe1,
    UNWIND_ADD_FP = 0xe2,
    UNWIND_NOTHING = 0xe3,
    UNWIND_END = 0xe4,
    UNWIND_END_OF_OWN = 0xe5, /* the rest is the prologue of an earlier part of the method */
    UNWIND_SAVE_NEXT_PAIR = 0xe6,
    UNWIND_SIGN_LINK = 0xfc,
};

/* Sets `function_bytes`, which only the unwind information tells. */
INLINE bool dotnet_measure_function(struct walk_home *home)
{
    struct dotnet_work *work = dotnet_work(home);

    if (work->function.unwind_info & UNWIND_IS_PACKED ||
        !DOTNET_READ(home, work->section.begin + work->function.unwind_info, unwind_words))
        return false;
    work->function_bytes = (work->unwind_words[0] & UNWIND_OFFSET_MASK) * 4ULL;
    return true;
}

/* Returns the code at `index`, and moves past it. Beyond `count`, it is one that means nothing. */
INLINE uint64_t dotnet_take_code(struct dotnet_work *work)
{
    const uint8_t *bytes = &work->unwind_bytes[walker_opaque(work->index) % DOTNET_UNWIND_BYTES];
    uint64_t code = (uint64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];

    if (bytes[0] == UNWIND_ALLOCATE_LARGE)
        work->index += 4;
    else if (bytes[0] == UNWIND_ADD_FP ||
             (bytes[0] >= UNWIND_ALLOCATE_MEDIUM && bytes[0] < UNWIND_ALLOCATE_LARGE))
        work->index += 2;
    else
        work->index++;
    return work->index > work->count ? (uint64_t)UNWIND_ALLOCATE_VECTORS << 24 : code;
}

/* Adds the code at `index` to `result`, unless it ends its list. */
WALKER_ROUTINE(dotnet_count_step, uint64_t unused)
{
    WALKER_ENTER(DOTNET_MISSING);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t first = dotnet_take_code(work) >> 24;

    walker_opaque(unused);
    if (first == UNWIND_END || first == UNWIND_END_OF_OWN)
        return DOTNET_FOUND;
    work->result++;
    return first == UNWIND_ALLOCATE_VECTORS ? DOTNET_MISSING : DOTNET_GO_ON;
}

/* Sets `result` to the number of instructions in a list, without an epilogue's last jump. */
INLINE bool dotnet_count_steps(struct walk_home *home, uint64_t list)
{
    int outcome = DOTNET_GO_ON;

    dotnet_work(home)->index = list;
    dotnet_work(home)->result = 0;
    for (int round = 0; round < UNWIND_MAX_STEPS && outcome == DOTNET_GO_ON; round++)
        outcome = WALKER_CALL(dotnet_count_step, 0);
    return outcome == DOTNET_FOUND;
}

/* Registers from x`first` on lie at `words` above the stack pointer. */
INLINE void dotnet_note_saved(struct dotnet_work *work, uint64_t first, uint64_t count,
                              uint64_t words)
{
    int64_t place = work->top + (int64_t)words * 8;

    count += 2 * work->next_pairs;
    if (first == ARCH_EXTRA_REGISTER)
        work->saved_extra = place;
    if (ARCH_FP_REGISTER - first < count)
        work->saved_fp = place + (int64_t)(ARCH_FP_REGISTER - first) * 8;
    if (ARCH_LINK_REGISTER - first < count)
        work->saved_link = place + (int64_t)(ARCH_LINK_REGISTER - first) * 8;
}

/* For the codes below UNWIND_ALLOCATE_VECTORS. Returns the words by which sp rises. */
INLINE uint64_t dotnet_undo_store(struct dotnet_work *work, uint64_t code)
{
    uint64_t first = code >> 24;
    uint64_t both = code >> 16;
    uint64_t number = ARCH_EXTRA_REGISTER + (both >> 6 & 15);

    if (first < UNWIND_PUSH_FIRST_PAIR)
        return 2 * first;
    if (first < UNWIND_SAVE_RECORD) {
        dotnet_note_saved(work, ARCH_EXTRA_REGISTER, 2, 0);
        return first & 31;
    }
    if (first < UNWIND_ALLOCATE_MEDIUM) {
        dotnet_note_saved(work, ARCH_FP_REGISTER, 2, first < UNWIND_PUSH_RECORD ? first & 63 : 0);
        return first < UNWIND_PUSH_RECORD ? 0 : (first & 63) + 1;
    }
    if (first < UNWIND_SAVE_PAIR)
        return 2 * (both & 0x7ff);
    if (first < UNWIND_SAVE_ONE) {
        dotnet_note_saved(work, number, 2, first < UNWIND_PUSH_PAIR ? both & 63 : 0);
        return first < UNWIND_PUSH_PAIR ? 0 : (both & 63) + 1;
    }
    if (first < UNWIND_PUSH_ONE) {
        dotnet_note_saved(work, number, 1, both & 63);
        return 0;
    }
    if (first < UNWIND_SAVE_WITH_LINK) {
        dotnet_note_saved(work, ARCH_EXTRA_REGISTER + (both >> 5 & 15), 1, 0);
        return (both & 31) + 1;
    }
    if (first < UNWIND_SAVE_FLOAT_PAIR) {
        dotnet_note_saved(work, ARCH_EXTRA_REGISTER + 2 * (both >> 6 & 7), 1, both & 63);
        dotnet_note_saved(work, ARCH_LINK_REGISTER, 1, (both & 63) + 1);
        return 0;
    }
    if (first == UNWIND_PUSH_FLOAT)
        return (both & 31) + 1;
    return first >= UNWIND_PUSH_FLOAT_PAIR && first < UNWIND_SAVE_FLOAT ? (both & 63) + 1 : 0;
}

/* Takes back the step at `index`. The first `result` steps of a list are passed by. */
WALKER_ROUTINE(dotnet_undo_step, uint64_t unused)
{
    WALKER_ENTER(DOTNET_MISSING);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t code = dotnet_take_code(work);
    uint64_t first = code >> 24;

    walker_opaque(unused);
    if (work->result) {
        work->result--;
    } else if (first < UNWIND_ALLOCATE_VECTORS) {
        work->top += 8 * (int64_t)dotnet_undo_store(work, code);
        work->next_pairs = 0;
    } else if (first == UNWIND_ALLOCATE_LARGE) {
        work->top += 16 * (int64_t)(code & 0xffffff);
    } else if (first == UNWIND_SET_FP || first == UNWIND_ADD_FP) {
        /* The places that are noted so far count from sp. */
        if (work->saved_fp != DOTNET_NOT_SAVED || work->saved_link != DOTNET_NOT_SAVED ||
            work->saved_extra != DOTNET_NOT_SAVED)
            return DOTNET_MISSING;
        work->top = first == UNWIND_ADD_FP ? -8 * (int64_t)(code >> 16 & 0xff) : 0;
        work->site.exit = DOTNET_EXIT_BY_FP;
    } else if (first == UNWIND_SAVE_NEXT_PAIR) {
        work->next_pairs++;
    } else if (first != UNWIND_NOTHING && first != UNWIND_END_OF_OWN && first != UNWIND_SIGN_LINK) {
        return first == UNWIND_END ? DOTNET_FOUND : DOTNET_MISSING;
    }
    return DOTNET_GO_ON;
}

/* Sets `word` to that of the last epilogue that starts up to an instruction, or to 0. */
WALKER_ROUTINE(dotnet_find_epilogue, uint64_t address, uint64_t count, uint64_t instruction)
{
    WALKER_ENTER(DOTNET_UNREAD);

    struct dotnet_work *work = dotnet_work(home);

    count = walker_opaque(count);
    if (count > DOTNET_MAP_WINDOW_WORDS)
        return DOTNET_MISSING;
    if (!walker_read(home, address, work->map_window, count * sizeof(uint32_t)))
        return DOTNET_UNREAD;
    work->word = 0;
    for (uint64_t i = 0; i < DOTNET_MAP_WINDOW_WORDS && i < count; i++) {
        if ((work->map_window[i] & UNWIND_OFFSET_MASK) > instruction)
            break;
        work->word = 1ULL << 32 | work->map_window[i];
    }
    return DOTNET_FOUND;
}

/* Reads the codes. Sets `index` to the list that holds at an instruction, and `result` to the
 * number of its steps that are not in effect there. */
INLINE int dotnet_find_steps(struct walk_home *home, uint64_t instruction, uint64_t was_interrupted)
{
    struct dotnet_work *work = dotnet_work(home);
    uint32_t header = work->unwind_words[0];
    bool is_long = !(header >> 22);
    bool has_table = !(header & UNWIND_ENDS_IN_EPILOGUE);
    uint64_t epilogues = is_long ? work->unwind_words[1] & 0xffff : header >> 22 & 31;
    uint64_t table = work->section.begin + work->function.unwind_info + (is_long ? 8 : 4);
    uint64_t len =
        walker_opaque(4ULL * (is_long ? work->unwind_words[1] >> 16 & 0xff : header >> 27));

    if (header & UNWIND_VERSION_MASK)
        return DOTNET_MISSING;
    if (len > DOTNET_UNWIND_BYTES)
        len = DOTNET_UNWIND_BYTES;
    work->count = len;
    if (!walker_read(home, table + (has_table ? 4 * epilogues : 0), work->unwind_bytes, len))
        return DOTNET_UNREAD;
    work->word = 0;
    if (was_interrupted && has_table) {
        int outcome = WALKER_CALL(dotnet_find_epilogue, table, epilogues, instruction);

        if (outcome != DOTNET_FOUND)
            return outcome;
    }
    if (was_interrupted && (work->word || !has_table)) {
        uint64_t list = has_table ? (uint32_t)work->word >> 22 : epilogues;

        if (!dotnet_count_steps(home, list))
            return DOTNET_MISSING;

        uint64_t done = instruction - (has_table ? work->word & UNWIND_OFFSET_MASK
                                                 : work->function_bytes / 4 - work->result - 1);

        if (done <= work->result) {
            work->index = list;
            work->result = done;
            return DOTNET_FOUND;
        }
    }
    if (!dotnet_count_steps(home, 0))
        return DOTNET_MISSING;
    work->index = 0;
    work->result = instruction < work->result ? work->result - instruction : 0;
    return DOTNET_FOUND;
}

/* Fills in the slots of `site`, and returns whether they can be expressed. */
WALKER_ROUTINE(dotnet_set_slots, uint64_t cfa)
{
    WALKER_ENTER(false);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t extra = (cfa - (uint64_t)work->saved_extra) / 8;
    uint64_t record = (uint64_t)work->saved_fp / 8;

    work->site.cfa_offset = (int32_t)cfa;
    if (work->saved_extra != DOTNET_NOT_SAVED)
        work->site.extra_slot = extra && extra < DOTNET_SLOT_LOST ? extra : DOTNET_SLOT_LOST;
    if (work->saved_fp == DOTNET_NOT_SAVED)
        return work->saved_link == DOTNET_NOT_SAVED && work->site.exit == DOTNET_EXIT_BY_SP;
    work->site.fp_slot = (uint8_t)(record + 1);
    return record < 0xff && work->saved_link == work->saved_fp + 8;
}

/* Says in `site` how to leave `function`, whose next instruction is at `ip`. */
INLINE int dotnet_find_exit(struct walk_home *home, uint64_t ip, uint64_t was_interrupted)
{
    struct dotnet_work *work = dotnet_work(home);
    uint64_t offset = ip - work->section.begin - work->function.begin;
    int outcome = dotnet_find_steps(home, offset / 4, was_interrupted);

    if (outcome != DOTNET_FOUND)
        return outcome == DOTNET_UNREAD ? DOTNET_UNREAD : DOTNET_FOUND;
    work->top = 0;
    work->next_pairs = 0;
    work->saved_fp = work->saved_link = work->saved_extra = DOTNET_NOT_SAVED;
    work->site.exit = DOTNET_EXIT_BY_SP;
    outcome = DOTNET_GO_ON;
    for (int round = 0; round < UNWIND_MAX_STEPS && outcome == DOTNET_GO_ON; round++)
        outcome = WALKER_CALL(dotnet_undo_step, 0);
    if (outcome != DOTNET_FOUND || (uint64_t)work->top >= WALK_MAX_FRAME_BYTES ||
        !WALKER_CALL(dotnet_set_slots, (uint64_t)work->top))
        work->site.exit = DOTNET_EXIT_UNKNOWN;
    return DOTNET_FOUND;
}

/* `code` is the eight bytes before an address. */
WALKER_ROUTINE(dotnet_ends_in_call, uint64_t code)
{
    WALKER_ENTER(false);

    uint32_t last = (uint32_t)(code >> 32);

    return last >> 26 == 0x25 || (last & 0xfffffc1f) == 0xd63f0000; /* bl, blr */
}

/* Moves `caller`, which has the frame's own registers at first, as `site` says. */
INLINE bool dotnet_leave(struct walk_home *home, const struct walk_state *state,
                         struct frame_registers *caller)
{
    const struct dotnet_site *site = &dotnet_work(home)->site;
    bool is_by_fp = site->exit == DOTNET_EXIT_BY_FP;
    uint64_t base = is_by_fp ? caller->fp : caller->sp;
    uint64_t cfa = base + (uint64_t)(int64_t)site->cfa_offset;
    struct frame_record record = {.caller_fp = caller->fp};

    /* After a step by the frame pointer, the stack pointer is not known. */
    if (site->exit == DOTNET_EXIT_UNKNOWN || (state->fp_is_trusted && !is_by_fp) ||
        cfa - caller->sp >= WALK_MAX_FRAME_BYTES || (cfa == caller->sp && !state->was_interrupted))
        return false;
    if (site->fp_slot ? !walk_read_frame_record(home, base + 8ULL * (site->fp_slot - 1U), &record)
                      : !walk_register(home, state, ARCH_LINK_REGISTER, &record.return_address))
        return false;
    if (site->extra_slot == DOTNET_SLOT_LOST)
        caller->extra = 0;
    else if (site->extra_slot &&
             !walk_read_word(home, cfa - 8ULL * site->extra_slot, &caller->extra))
        return false;
    caller->ip = walk_unsigned(record.return_address);
    caller->fp = record.caller_fp;
    caller->sp = cfa;
    return true;
}

/* A stub calls nothing and keeps no frame, so there is one place for its return address. */
#define DOTNET_STUB_MAX_PUSHES 0

/* Sets `ip` and `sp` to a stub's caller's. Code that has put its return address in a frame record
 * is no stub. */
INLINE bool dotnet_stub_caller(struct walk_home *home, const struct walk_state *state,
                               uint64_t pushes, uint64_t *ip, uint64_t *sp)
{
    uint64_t saved;

    (void)pushes;
    if (!walk_register(home, state, ARCH_LINK_REGISTER, ip))
        return false;
    *ip = walk_unsigned(*ip);
    *sp = state->registers.sp;
    return dotnet_work(home)->site.kind == DOTNET_STUB ||
           (walk_read_word(home, state->registers.fp + 8, &saved) && walk_unsigned(saved) != *ip);
}

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What HotSpot's generated instructions tell of a frame on arm64.
 *
 * Instructions have one length, so they can be followed from any address. The way from there to a
 * return shows where the return address is: the code gives back what it has pushed, and then loads
 * its frame record or still has x30. */
#pragma once

#include "runtime/hotspot/arm64_opcodes.h"
#include "runtime/hotspot/caller.h"

#define CODE_WINDOW_BYTES 512
#define METHOD_SCAN_INSTRUCTIONS 64
#define STUB_SCAN_INSTRUCTIONS 1024
#define SAMPLE_SCAN_INSTRUCTIONS 8192 /* after so many, no scan begins */

enum scan_kind {
    SCAN_OF_STUB,     /* up to its return */
    SCAN_OF_METHOD,   /* up to its return, or the first jump */
    SCAN_OF_PROLOGUE, /* from the entry. SCAN_LOADS: it is done; SCAN_SAVES: it is under way */
};

/* How a scan ends. Where it finds a frame record, `record` says where that is. */
enum scan_end {
    SCAN_GOES_ON,
    SCAN_SAVES,       /* the record is yet to be made */
    SCAN_LOADS,       /* it is on the stack */
    SCAN_USES_FP,     /* it is at the frame pointer */
    SCAN_LEAVES,      /* there is none: the code returns, or jumps out of its blob */
    SCAN_LOSES_TRACK, /* of the code */
};

/* In memory, so that the verifier has no paths to tell apart. Distances count from the stack
 * pointer at the start of the scan. */
struct __attribute__((may_alias)) hotspot_scan {
    uint64_t address;
    int64_t rise;
    int64_t peak; /* the highest rise so far */
    int64_t record;
    uint64_t exit; /* the furthest target of a conditional branch, and the rise there */
    int64_t exit_rise;
    uint32_t last_code;
    uint32_t steps_left;
    uint8_t has_lost_sp;
    uint8_t has_called;
    uint8_t has_saved;
    uint8_t sets_fp;      /* right after that */
    uint8_t has_noted_sp; /* in the register that tells the interpreter of it */
};

struct __attribute__((may_alias)) hotspot_instructions {
    struct hotspot_scan scan;
    uint64_t scanned; /* in this sample */
    uint64_t start;   /* 0 for none */
    uint32_t codes[CODE_WINDOW_BYTES / 4];
};

INLINE struct hotspot_instructions *hotspot_instructions(struct walk_home *home)
{
    return (struct hotspot_instructions *)(walker_memory(home)->buffer + BUFFER_INSTRUCTIONS);
}

/* Returns 0, which is a trap, where it cannot be read. */
INLINE uint32_t hotspot_read_code(struct walk_home *home, uint64_t address)
{
    struct hotspot_instructions *window = hotspot_instructions(home);
    uint64_t start = address - address % CODE_WINDOW_BYTES;

    if (window->start != start) {
        window->start = start;
        walker_read(home, start, window->codes, CODE_WINDOW_BYTES);
    }
    return window->codes[walker_opaque(address / 4) % (CODE_WINDOW_BYTES / 4)];
}

WALKER_ROUTINE(hotspot_fetch, uint64_t address)
{
    WALKER_ENTER(0);

    return (int)hotspot_read_code(home, address);
}

/* The same, by a call. A step of a scan is as deep as calls may go. */
INLINE uint32_t hotspot_code_at(struct walk_home *home, uint64_t address)
{
    (void)home;
    return (uint32_t)WALKER_CALL(hotspot_fetch, address);
}

/* A loop or a dead end is left by the furthest way out that has been passed. So is a jump out of
 * the blob, which may be for an exception and keep the frame. */
INLINE enum scan_end hotspot_scan_follow(struct walk_home *home, struct hotspot_scan *scan,
                                         uint64_t address, uint32_t code, bool follows)
{
    uint64_t target = arm64_is_b(code) ? arm64_branch_target(address, code) : address;
    bool leaves = arm64_is_br(code) || !hotspot_holds(&hotspot_blob(home)->extent, target);

    if (follows && (leaves || target <= address) && scan->exit > address) {
        scan->address = scan->exit;
        scan->rise = scan->exit_rise;
        return SCAN_GOES_ON;
    }
    if (leaves)
        return SCAN_LEAVES;
    if (!follows || target == address)
        return SCAN_LOSES_TRACK;
    scan->address = target;
    return SCAN_GOES_ON;
}

/* Takes in one instruction. With `follows`, the scan goes where jumps within the blob lead. */
INLINE enum scan_end hotspot_scan_instruction(struct walk_home *home, struct hotspot_scan *scan,
                                              bool follows)
{
    uint32_t code = hotspot_read_code(home, scan->address);
    uint64_t address = scan->address;
    int64_t rise = arm64_rise(code);

    scan->address += 4;
    scan->last_code = code;
    if (code == ARM64_MOV_SP_FP)
        return SCAN_USES_FP;
    if (arm64_moves_record(code)) {
        scan->record = scan->rise + arm64_pair_offset(code);
        scan->rise += rise;
        scan->has_saved |= !arm64_pair_is_load(code);
        scan->sets_fp = arm64_sets_fp(hotspot_read_code(home, scan->address));
        return arm64_pair_is_load(code) ? SCAN_LOADS : SCAN_SAVES;
    }
    if (rise) {
        scan->has_lost_sp |= rise == ARM64_UNKNOWN_RISE;
        scan->rise += rise & ~ARM64_UNKNOWN_RISE;
        if (scan->rise > scan->peak)
            scan->peak = scan->rise;
        return SCAN_GOES_ON;
    }
    if (code == ARM64_MOV_FP_SP) {
        scan->record = scan->rise;
        return SCAN_LOADS;
    }
    if (arm64_is_ret(code))
        return SCAN_LEAVES;
    if (arm64_is_b(code) || arm64_is_br(code) || arm64_is_trap(code))
        return hotspot_scan_follow(home, scan, address, code, follows);
    if (arm64_is_bl(code) || arm64_is_blr(code)) {
        scan->has_called = true;
    } else if (code ==
               ((ARM64_MOV_FP_SP & ~31U) | hotspot_layout(home)->arm64.caller_sp_register)) {
        scan->has_noted_sp = true;
    } else if (address + (uint64_t)arm64_condition_distance(code) > scan->exit) {
        scan->exit = address + (uint64_t)arm64_condition_distance(code);
        scan->exit_rise = scan->rise;
    }
    return SCAN_GOES_ON;
}

/* C2 has x29 and x30 for any value, and may spill them as a pair. */
INLINE bool hotspot_is_spill(struct walk_home *home, uint32_t code)
{
    return arm64_moves_record(code) && !arm64_pair_moves_base(code) &&
           arm64_pair_offset(code) + 16 != hotspot_blob(home)->frame_bytes;
}

WALKER_ROUTINE(hotspot_scan_step, uint64_t kind, uint64_t ip)
{
    WALKER_ENTER(SCAN_LOSES_TRACK);

    struct hotspot_scan *scan = &hotspot_instructions(home)->scan;

    hotspot_instructions(home)->scanned++;
    if (!scan->steps_left--)
        return SCAN_LOSES_TRACK;
    if (kind == SCAN_OF_PROLOGUE) {
        /* The largest frames take their size from a register. */
        if (scan->has_saved &&
            (scan->has_lost_sp || -scan->rise >= hotspot_blob(home)->frame_bytes))
            return SCAN_LOADS;
        if (scan->address == ip)
            return scan->has_lost_sp ? SCAN_LOSES_TRACK : SCAN_SAVES;
    }

    enum scan_end end = hotspot_scan_instruction(home, scan, kind == SCAN_OF_STUB);

    if (kind == SCAN_OF_STUB)
        return end;
    if (kind == SCAN_OF_PROLOGUE)
        return SCAN_GOES_ON;
    if (scan->has_lost_sp)
        return SCAN_LOSES_TRACK;
    return hotspot_is_spill(home, scan->last_code) ? SCAN_GOES_ON : (int)end;
}

/* Returns an enum scan_end. */
WALKER_ROUTINE(hotspot_scan, uint64_t kind, uint64_t ip)
{
    WALKER_ENTER(SCAN_LOSES_TRACK);

    int end = SCAN_GOES_ON;

    hotspot_instructions(home)->scan = (struct hotspot_scan){
        .address = kind == SCAN_OF_PROLOGUE ? hotspot_blob(home)->entry : ip,
        .steps_left = kind == SCAN_OF_STUB ? STUB_SCAN_INSTRUCTIONS : METHOD_SCAN_INSTRUCTIONS};
    if (hotspot_instructions(home)->scanned >= SAMPLE_SCAN_INSTRUCTIONS) {
        hotspot_instructions(home)->scan.has_lost_sp = true;
        return SCAN_LOSES_TRACK;
    }
    for (int i = 0; i <= STUB_SCAN_INSTRUCTIONS && end == SCAN_GOES_ON; i++)
        end = WALKER_CALL(hotspot_scan_step, kind, ip);
    return end;
}

/* What "adrp; add" or "movz; movk; movk" that end at `last` put in a register, or 0. */
INLINE uint64_t hotspot_loaded_address(struct walk_home *home, uint64_t last, uint32_t number)
{
    uint32_t third = hotspot_code_at(home, last);
    uint32_t second = hotspot_code_at(home, last - 4);

    if ((third & 0xffc003ff) == (0x91000000 | number << 5 | number) &&
        (second & 0x9f00001f) == (0x90000000 | number)) {
        uint64_t pages = (uint64_t)arm64_signed(second, 5, 19) << 2 | (second >> 29 & 3);

        return (((last - 4) >> 12) + pages) << 12 | (third >> 10 & 0xfff);
    }

    uint32_t first = hotspot_code_at(home, last - 8);

    if ((first & 0xffe0001f) != (0xd2800000 | number) ||
        (second & 0xffe0001f) != (0xf2a00000 | number) ||
        (third & 0xffe0001f) != (0xf2c00000 | number))
        return 0;
    return (first >> 5 & 0xffff) | (second >> 5 & 0xffffULL) << 16 | (third >> 5 & 0xffffULL) << 32;
}

WALKER_ROUTINE(hotspot_call_before, uint64_t return_address)
{
    WALKER_ENTER(CALL_NONE);

    uint32_t code = hotspot_code_at(home, return_address - 4);
    uint64_t *target = hotspot_call_target(home);

    if (arm64_is_bl(code)) {
        *target = arm64_branch_target(return_address - 4, code);
        if (!hotspot_holds(&hotspot_blob(home)->extent, *target) &&
            hotspot_code_at(home, *target) == ARM64_LOAD_JUMP_TARGET)
            walker_read(home, *target + 8, target, sizeof(*target));
    } else if (arm64_is_blr(code)) {
        /* C2 pushes the return address just before some calls. */
        bool pushes = (hotspot_code_at(home, return_address - 8) & 0xffc003e0) == 0xa98003e0;

        *target = hotspot_loaded_address(home, return_address - (pushes ? 12 : 8), code >> 5 & 31);
    } else {
        return CALL_NONE;
    }
    return hotspot_holds(&hotspot_blob(home)->extent, *target) ? CALL_TO_BLOB : CALL_ELSEWHERE;
}

/* The interpreter leaves by "ldp x29, x30, [sp], #16", and then takes its caller's stack pointer
 * from x20, or by way of that from x9. Returns which register has it at `ip`, or 0 if the frame is
 * still there. */
WALKER_ROUTINE(hotspot_exit_register, uint64_t ip)
{
    WALKER_ENTER(0);

    uint64_t next = 0;
    int number = 20;

    for (uint64_t back = 0; back < 24; back += 4)
        next = hotspot_code_at(home, ip - back - 4) == ARM64_POP_RECORD ? ip - back : next;
    if (!next)
        return 0;

    next += hotspot_code_at(home, next) == ARM64_AUTIAZ ? 4 : 0;
    next += arm64_clears_thread_flag(hotspot_code_at(home, next)) ? 4 : 0;
    if (hotspot_code_at(home, next) == ARM64_MOV_X20_X9) {
        number = ip <= next ? 9 : 20;
        next += 4;
    }

    uint32_t code = hotspot_code_at(home, next);

    /* What follows a return is other code. The entry to a compiled loop has one more load. */
    if (ip > next + 8 || (ip > next + 4 && arm64_is_ret(hotspot_code_at(home, next + 4))))
        return 0;
    return code == ARM64_ALIGN_SP_X20 || code == ARM64_MOV_SP_X20 ? number : 0;
}

/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What HotSpot's generated instructions tell of a frame on x86-64. */
#pragma once

#include "runtime/hotspot/caller.h"

#define PROLOGUE_MAX_BYTES 128
#define ADAPTER_MAX_TAIL_BYTES 96
#define CODE_LEAD_BYTES 16
#define EPILOGUE_MAX_BYTES 48
#define INDEX_OF_MAX_BYTES 256
#define INDEX_OF_MAX_STACK_BYTES 64

#define X86_PUSH_RBP 0x55
#define X86_POP_RSP 0x5c
#define X86_POP_RBP 0x5d
#define X86_RET 0xc3
#define X86_LEAVE 0xc9
#define X86_CALL 0xe8
#define X86_MOV_RBP_RSP 0x488bec

/* How much of its frame a method has on the stack. */
enum frame_shape {
    SHAPE_WHOLE,
    SHAPE_NONE,       /* only the return address */
    SHAPE_PUSHED_FP,  /* that and the caller's rbp */
    SHAPE_FP_UNSAVED, /* all the room, but rbp is not in it yet */
    SHAPE_UNKNOWN,
    SHAPE_EXTRA_WORDS, /* the whole frame, and as many words as are added to this */
};

INLINE uint32_t x86_u24(const uint8_t *code)
{
    return (uint32_t)code[0] << 16 | (uint32_t)code[1] << 8 | code[2];
}

INLINE uint32_t x86_immediate(const uint8_t *code)
{
    return code[0] | (uint32_t)code[1] << 8 | (uint32_t)code[2] << 16 | (uint32_t)code[3] << 24;
}

/* A prologue is "push rbp; [mov rbp, rsp;] sub rsp, N" or "sub rsp, N; mov [rsp + N - 8], rbp".
 * Checks of any length may come before and after it. */
WALKER_ROUTINE(hotspot_prologue_shape, uint64_t ip)
{
    WALKER_ENTER(SHAPE_WHOLE);

    const struct hotspot_blob *blob = hotspot_blob(home);
    uint8_t *bytes = walker_memory(home)->buffer;
    uint64_t done = ip - blob->entry;

    if (!done)
        return SHAPE_NONE;
    if (!walker_read(home, blob->entry - CODE_LEAD_BYTES, bytes,
                     PROLOGUE_MAX_BYTES + 2 * CODE_LEAD_BYTES))
        return SHAPE_WHOLE;
    for (uint64_t at = 0; at < PROLOGUE_MAX_BYTES; at++) {
        const uint8_t *code = bytes + CODE_LEAD_BYTES + at;

        if ((x86_u24(code) | 0x200) != 0x4883ec)
            continue;

        bool is_short = code[1] == 0x83;
        uint32_t room = is_short ? code[3] : x86_immediate(code + 3);

        if (room + 8 == blob->frame_bytes) {
            if (done <= at)
                return SHAPE_NONE;
            return done == at + (is_short ? 4 : 7) ? SHAPE_FP_UNSAVED : SHAPE_WHOLE;
        }
        if (room + 16 != blob->frame_bytes || done > at)
            return SHAPE_WHOLE;
        return done == at || (done + 3 == at && x86_u24(code - 3) == X86_MOV_RBP_RSP)
                   ? SHAPE_PUSHED_FP
                   : SHAPE_NONE;
    }
    return ip < blob->frame_complete ? SHAPE_UNKNOWN : SHAPE_WHOLE;
}

/* Whether "add rsp, N; pop rbp" comes shortly before, so that the frame may be gone. */
WALKER_ROUTINE(hotspot_follows_pop, uint64_t ip)
{
    WALKER_ENTER(true);

    uint8_t *bytes = walker_memory(home)->buffer;

    if (!walker_read(home, ip - EPILOGUE_MAX_BYTES, bytes, EPILOGUE_MAX_BYTES))
        return true;
    for (uint64_t at = 7; at < EPILOGUE_MAX_BYTES; at++) {
        const uint8_t *code = bytes + at;

        if (code[0] == X86_POP_RBP &&
            (x86_u24(code - 4) == 0x4883c4 || x86_u24(code - 7) == 0x4881c4))
            return true;
    }
    return false;
}

/* C2's loop for String.indexOf pushes up to eight words, the last of them the old stack pointer.
 * It ends in "sub rbx, rdi; [shr ebx, 1;] pop rsp". The shift has two encodings. */
WALKER_ROUTINE(hotspot_is_in_index_of, uint64_t ip)
{
    WALKER_ENTER(false);

    uint8_t *bytes = walker_memory(home)->buffer;

    if (!walker_read(home, ip - CODE_LEAD_BYTES, bytes, CODE_LEAD_BYTES + INDEX_OF_MAX_BYTES))
        return false;
    for (uint64_t at = 0; at < INDEX_OF_MAX_BYTES; at++) {
        const uint8_t *code = bytes + CODE_LEAD_BYTES + at;
        uint32_t before = x86_u24(code - 3);

        if (code[0] == X86_POP_RSP &&
            (before == 0x482bdf || before == 0xdfd1eb || before == 0xc1eb01))
            return true;
    }
    return false;
}

/* C1 passes the arguments of a type check as "push; push; call; pop; pop". Returns how many words
 * are on the stack at an instruction of such a run. It may read 16 bytes. */
INLINE uint32_t hotspot_pushed_words(const uint8_t *code)
{
    int32_t words = 0;
    uint64_t at = 0;

    for (int i = 0; i < 4; i++) {
        at += code[at % CODE_LEAD_BYTES] == 0x41; /* r8 to r15 */

        uint8_t opcode = code[at % CODE_LEAD_BYTES];

        if (opcode != X86_CALL && (opcode & 0xf0) != 0x50)
            break;
        words += opcode == X86_CALL ? 0 : opcode & 8 ? 1 : -1;
        at = walker_opaque(at + (opcode == X86_CALL ? 5 : 1));
    }
    return words > 0 ? (uint32_t)words : 0;
}

/* For a frame that waits for a call. */
WALKER_ROUTINE(hotspot_argument_words, uint64_t return_address)
{
    WALKER_ENTER(0);

    uint8_t *bytes = walker_memory(home)->buffer;

    return walker_read(home, return_address, bytes, CODE_LEAD_BYTES)
               ? (int)hotspot_pushed_words(bytes)
               : 0;
}

/* An epilogue is "add rsp, N; pop rbp" or "leave", then a poll or a check, and "ret" or a jump. */
WALKER_ROUTINE(hotspot_epilogue_shape, uint64_t ip)
{
    WALKER_ENTER(SHAPE_WHOLE);

    uint8_t *bytes = walker_memory(home)->buffer;
    const uint8_t *code = bytes + CODE_LEAD_BYTES;

    if (!walker_read(home, ip - CODE_LEAD_BYTES, bytes, 2ULL * CODE_LEAD_BYTES))
        return SHAPE_WHOLE;

    uint32_t next = x86_u24(code);

    if (code[0] == X86_POP_RBP)
        return SHAPE_PUSHED_FP;
    if (code[0] == X86_RET)
        return SHAPE_NONE;
    if ((next & 0xff3fff) == 0x8f0424) /* pop [rsp + N] */
        return SHAPE_EXTRA_WORDS + 1;
    if (next == 0x493ba7 || next == 0x493b67) /* cmp rsp, [r15 + N] */
        return SHAPE_NONE;
    if ((next & 0xfffd00) == 0x0f8500 && code[6] == X86_RET) /* jne or ja */
        return SHAPE_NONE;
    if (next == 0x418502 && code[3] == X86_RET) /* test [r10], eax */
        return SHAPE_NONE;
    if (code[-1] == X86_LEAVE && (next | 0x200) == 0x49837f) /* cmp [r15 + N], 0 */
        return SHAPE_NONE;
    if (code[-1] == X86_POP_RBP && (x86_u24(code - 5) == 0x4883c4 || x86_u24(code - 8) == 0x4881c4))
        return SHAPE_NONE;
    for (uint32_t pushed = 1; pushed < 4; pushed++) {
        if (x86_immediate(code - pushed) == 0x51575650) /* indexOf's push rax, rsi, rdi, rcx */
            return (int)(SHAPE_EXTRA_WORDS + pushed);
    }

    uint32_t words = hotspot_pushed_words(code);

    return words ? SHAPE_EXTRA_WORDS + words : SHAPE_WHOLE;
}

WALKER_ROUTINE(hotspot_call_before, uint64_t return_address)
{
    WALKER_ENTER(CALL_NONE);

    uint8_t *bytes = walker_memory(home)->buffer;
    const uint8_t *end = bytes + CODE_LEAD_BYTES;
    uint64_t target;

    if (!walker_read(home, return_address - CODE_LEAD_BYTES, bytes, CODE_LEAD_BYTES))
        return CALL_NONE;
    if (x86_u24(end - 3) == 0x41ffd2 && end[-13] == 0x49 && end[-12] == 0xba) /* through r10 */
        target = x86_immediate(end - 11) | (uint64_t)x86_immediate(end - 7) << 32;
    else if (end[-5] == X86_CALL)
        target = return_address + (uint64_t)(int32_t)x86_immediate(end - 4);
    else
        return end[-2] == 0xff && (end[-1] & 0xf8) == 0xd0 ? CALL_ELSEWHERE : CALL_NONE;
    if (!hotspot_holds(&hotspot_blob(home)->extent, target) || !walker_read(home, target, bytes, 1))
        return CALL_ELSEWHERE;
    *hotspot_call_target(home) = target;
    return bytes[0] == X86_PUSH_RBP ? CALL_TO_FRAME_RECORD : CALL_TO_BLOB;
}

/* An adapter for a compiled caller puts that one's stack pointer in r13, makes room with
 * "sub rsp, N", moves the arguments and jumps. Until then r13 is some outer call's. */
WALKER_ROUTINE(hotspot_adapter_has_room, uint64_t ip)
{
    WALKER_ENTER(false);

    uint8_t *bytes = walker_memory(home)->buffer;

    if (!walker_read(home, ip - ADAPTER_MAX_TAIL_BYTES, bytes, ADAPTER_MAX_TAIL_BYTES))
        return false;

    uint64_t recent = 0; /* the last eight bytes, the newest lowest */
    bool has_room = false;

    for (uint64_t at = 0; at < ADAPTER_MAX_TAIL_BYTES; at++) {
        recent = recent << 8 | bytes[at];
        if ((recent & 0xfffd) == 0xffe1) /* jmp rcx or r11 */
            has_room = false;
        /* After "mov r13, rsp" or "pop rax". */
        if ((uint32_t)(recent >> 8) == 0xec4883ec || (uint32_t)(recent >> 8) == 0x584883ec)
            has_room = true;
    }
    return has_room;
}

/* For a leaf in a stub. Only its first and last instructions lack a frame. */
WALKER_ROUTINE(hotspot_stub_shape, uint64_t ip)
{
    WALKER_ENTER(SHAPE_WHOLE);

    uint8_t *code = walker_memory(home)->buffer;

    if (!walker_read(home, ip, code, 4))
        return SHAPE_WHOLE;
    if (code[0] == X86_RET || (code[0] == X86_PUSH_RBP && x86_u24(code + 1) == X86_MOV_RBP_RSP))
        return SHAPE_NONE;
    return x86_u24(code) == X86_MOV_RBP_RSP ? SHAPE_PUSHED_FP : SHAPE_WHOLE;
}

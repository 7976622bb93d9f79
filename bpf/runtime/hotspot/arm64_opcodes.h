/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The few arm64 instructions that the walk and its checks have to know. */
#pragma once

#include "abi/types.h"

#define ARM64_MOV_FP_SP 0x910003fd
#define ARM64_MOV_SP_FP 0x910003bf
#define ARM64_POP_RECORD 0xa8c17bfd /* ldp x29, x30, [sp], #16 */
#define ARM64_AUTIAZ 0xd503239f
#define ARM64_LOAD_JUMP_TARGET 0x58000048 /* ldr x8, .+8 */
#define ARM64_BR_X8 0xd61f0100

/* x20 is the interpreter's pointer into its expression stack. */
#define ARM64_MOV_X20_SP 0x910003f4
#define ARM64_MOV_X20_X9 0xaa0903f4
#define ARM64_MOV_SP_X20 0x9100029f
#define ARM64_ALIGN_SP_X20 0x927cee9f /* and sp, x20, #-16 */

#define ARM64_UNKNOWN_RISE 1 /* no true one is odd */

INLINE int64_t arm64_signed(uint32_t code, uint32_t shift, uint32_t bits)
{
    return (int64_t)((uint64_t)code << (64 - shift - bits)) >> (64 - bits);
}

/* b and bl */
INLINE uint64_t arm64_branch_target(uint64_t address, uint32_t code)
{
    return address + (uint64_t)(4 * arm64_signed(code, 0, 26));
}

INLINE bool arm64_is_b(uint32_t code)
{
    return (code & 0xfc000000) == 0x14000000;
}

INLINE bool arm64_is_bl(uint32_t code)
{
    return (code & 0xfc000000) == 0x94000000;
}

INLINE bool arm64_is_br(uint32_t code)
{
    return (code & 0xfffffc1f) == 0xd61f0000;
}

INLINE bool arm64_is_blr(uint32_t code)
{
    return (code & 0xfffffc1f) == 0xd63f0000;
}

INLINE bool arm64_is_ret(uint32_t code)
{
    return (code & 0xfffffc1f) == 0xd65f0000;
}

/* Padding, or the dcps1 that stands where no code is to come. */
INLINE bool arm64_is_trap(uint32_t code)
{
    return code >> 16 == 0 || (code & 0xffe0001f) == 0xd4a00001;
}

/* How far b.cond, cbz or tbz and their opposites go; 0 for any other instruction. */
INLINE int64_t arm64_condition_distance(uint32_t code)
{
    if ((code & 0xff000010) == 0x54000000 || (code & 0x7e000000) == 0x34000000)
        return 4 * arm64_signed(code, 5, 19);
    return (code & 0x7e000000) == 0x36000000 ? 4 * arm64_signed(code, 5, 14) : 0;
}

/* strb wzr, [x28, #N] */
INLINE bool arm64_clears_thread_flag(uint32_t code)
{
    return (code & 0xffc003ff) == 0x3900039f;
}

/* mov or add x29, sp */
INLINE bool arm64_sets_fp(uint32_t code)
{
    return (code & 0xffc003ff) == ARM64_MOV_FP_SP;
}

/* stp or ldp x29, x30, at the stack pointer */
INLINE bool arm64_moves_record(uint32_t code)
{
    return (code & 0xfe007fff) == 0xa8007bfd;
}

INLINE bool arm64_pair_is_load(uint32_t code)
{
    return code >> 22 & 1;
}

INLINE bool arm64_pair_moves_base(uint32_t code)
{
    return code >> 23 & 1;
}

/* Of two 64-bit registers, from the base as it was before. */
INLINE int64_t arm64_pair_offset(uint32_t code)
{
    return code >> 24 & 1 ? 8 * arm64_signed(code, 15, 7) : 0;
}

/* What an instruction adds to the stack pointer, or ARM64_UNKNOWN_RISE. */
INLINE int64_t arm64_rise(uint32_t code)
{
    if ((code & 0xbf8003ff) == 0x910003ff) { /* add or sub sp, sp, #N */
        int64_t bytes = (int64_t)(code >> 10 & 0xfff) << (code >> 22 & 1) * 12;

        return code >> 30 & 1 ? -bytes : bytes;
    }
    if ((code & 0x3a8003e0) == 0x288003e0) /* a pair, of general or of vector registers */
        return arm64_signed(code, 15, 7) * (4 << (code >> (code >> 26 & 1 ? 30 : 31)));
    if ((code & 0x3b2007e0) == 0x380007e0) /* one register */
        return arm64_signed(code, 12, 9);
    if ((code & 0xbfbff3e0) == 0x0c9f23e0) /* ld1 or st1 of four */
        return 32 << (code >> 30);

    bool is_unknown = (code & 0xbe8003e0) == 0x0c8003e0 || /* of other vectors */
                      (code & 0x3f80001f) == 0x1100001f || /* add or sub sp, xN, #N */
                      (code & 0x3fe0001f) == 0x0b20001f || /* add or sub sp, xN, xM */
                      (code & 0x7f80001f) == 0x1200001f || /* and sp, xN, #N */
                      (code & 0xffa0f81f) == 0x0420501f;   /* addvl or addpl sp */

    return is_unknown ? ARM64_UNKNOWN_RISE : 0;
}

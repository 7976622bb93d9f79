/* How long an x86-64 instruction is, and what it does to the stack and the general registers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"

#define INSTRUCTION_MAX_BYTES 15

/* As instructions number them, which is not as DWARF does. */
enum {
    ENCODED_RBX = 3,
    ENCODED_RSP = 4,
    ENCODED_RBP = 5,
    NO_REGISTER = -1
};

/* From EFFECT_JUMP on, the next instruction does not follow. */
enum effect {
    EFFECT_UNKNOWN,
    EFFECT_NOP,
    EFFECT_PLAIN,
    EFFECT_PUSH,
    EFFECT_POP,
    EFFECT_GROW_STACK, /* rsp -= operand */
    EFFECT_FP_FROM_SP, /* rbp = rsp + operand */
    EFFECT_SP_FROM_FP, /* rsp = rbp + operand */
    EFFECT_STORE_FP,   /* *(rsp + operand) = rbp */
    EFFECT_LOAD_FP,    /* rbp = *(rsp + operand) */
    EFFECT_LEAVE,
    EFFECT_CALL,
    EFFECT_BRANCH, /* on, or by `operand` from its end */
    EFFECT_JUMP,
    EFFECT_INDIRECT_JUMP,
    EFFECT_RETURN,
    EFFECT_TRAP,
};

/* Small enough to be returned in registers. */
struct instruction {
    uint8_t effect;
    int8_t moved;     /* the register that is pushed or popped, or NO_REGISTER */
    uint16_t written; /* for EFFECT_PLAIN, a bit for each register operand that it may change */
    int32_t operand;
    uint16_t len;
    int16_t base; /* of a memory operand that is one register + `displacement`; else NO_REGISTER */
    int32_t displacement;
};

/* What is invalid, privileged or cut off by the end of `code` is EFFECT_UNKNOWN, one byte long. */
struct instruction instruction_decode(struct span code, size_t position);

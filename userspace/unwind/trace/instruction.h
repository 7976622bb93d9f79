/* What a machine instruction does to the flow of control, the general registers and the stack, in
 * terms that hold for every architecture. Registers have their DWARF numbers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arch/arch.h"
#include "base/bytes.h"

#define INSTRUCTION_MAX_BYTES 15
#define INSTRUCTION_MAX_ACTIONS 3

#define NO_REGISTER (-1)

/* In the `number` of a sum: `other` is narrower than a register, and has a sign. */
#define SHIFT_OF_SIGNED 64

/* No real register. It carries a value from one action of an instruction to the next. */
#define SCRATCH_REGISTER ARCH_REGISTER_COUNT

/* From FLOW_JUMP on, the next instruction does not follow. */
enum flow {
    FLOW_ON,
    FLOW_NOP, /* of a kind that pads code */
    FLOW_CALL,
    FLOW_BRANCH,
    FLOW_JUMP,
    FLOW_RETURN,
    FLOW_TRAP,
    FLOW_INVALID, /* also what is privileged, or cut off */
};

/* All work on whole registers. A `base` of NO_REGISTER counts as 0. */
enum action_kind {
    ACTION_COPY,       /* reg = base + number */
    ACTION_LOAD,       /* reg = *(base + number) */
    ACTION_STORE,      /* *(base + number) = reg, or something else for NO_REGISTER */
    ACTION_ADDRESS,    /* reg = the instruction's address + number */
    ACTION_PAGE,       /* reg = the start of the instruction's 4 KiB + 4096 * number */
    ACTION_ADD,        /* reg = base + (other << number) */
    ACTION_SUBTRACT,   /* reg = base - (other << number) */
    ACTION_LOAD_ENTRY, /* reg = any entry of the array at base + number */
    ACTION_COMPARE,    /* reg with base */
};

struct action {
    uint8_t kind;
    int8_t reg;
    int8_t base;

    /* A register. In ACTION_LOAD_ENTRY, the bytes of an entry, negated if it has a sign. */
    int8_t other;
    int32_t number;
};

struct instruction {
    uint8_t len;
    uint8_t flow;
    int8_t via;       /* holds the target after the actions; NO_REGISTER where `distance` tells */
    int32_t distance; /* from the instruction's start */
    uint32_t written; /* a bit for each register that gets a value which no action explains */
    uint8_t action_count;
    struct action actions[INSTRUCTION_MAX_ACTIONS]; /* in order, and before `written` */
};

/* An instruction always has a length. A call's own push or link is not among its actions. */
struct instruction instruction_decode(struct span code, size_t position);

static inline void instruction_add_action(struct instruction *instruction, struct action action)
{
    instruction->actions[instruction->action_count++] = action;
}

static inline bool action_writes(const struct action *action)
{
    return action->kind != ACTION_STORE && action->kind != ACTION_COMPARE;
}

static inline bool instruction_writes(const struct instruction *instruction, int reg)
{
    bool writes = instruction->written >> reg & 1;

    for (size_t i = 0; i < instruction->action_count; i++)
        writes |= instruction->actions[i].reg == reg && action_writes(&instruction->actions[i]);
    return writes;
}

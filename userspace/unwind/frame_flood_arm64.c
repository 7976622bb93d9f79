/* A flood follows every path from one instruction up to a call, or until x29 is loaded again. It
 * fails where a path returns, saves x30 or sets x29 before that. It holds if it starts just after a
 * prologue, or if a path reloads the record or joins an earlier flood.
 *
 * What follows a call may be another function, so it is a flood of its own. That one also holds if
 * it gets to a further call, which no function makes without first saving x30. */
#include "unwind/frame_flood_arm64.h"

#include <stdlib.h>
#include <string.h>

#include "arch/arch.h"
#include "unwind/instruction_arm64.h"

#define CANVAS_INSTRUCTIONS (CANVAS_BYTES / INSTRUCTION_BYTES + 1)
#define REGION_MAX_STEPS (8 * CANVAS_INSTRUCTIONS)
#define PROLOGUE_MAX_INSTRUCTIONS 16

#define IS_ADD_OF_SP_TO_FP(word) (((word)&0xffc003ff) == 0x910003fd)
#define GO_SETS_FP 0xd10023fd /* sub x29, sp, #8 */
#define GO_NOP 0xaa0003e0     /* mov x0, x0 */

enum origin {
    AFTER_PROLOGUE,
    AFTER_CALL, /* that was made with a frame */
    ANYWHERE,
};

struct flood {
    const struct machine_code *region;
    size_t steps_left;
    uint32_t number;
    enum origin origin;
    bool is_proven;
    size_t count;
    uint32_t positions[CANVAS_INSTRUCTIONS];
    uint32_t reached_by[CANVAS_INSTRUCTIONS]; /* the number of a flood */
};

static uint32_t word_at(const struct machine_code *region, size_t position)
{
    uint32_t word = 0;

    if (position < region->code.len && region->code.len - position >= sizeof(word))
        memcpy(&word, region->code.data + position, sizeof(word));
    return word;
}

static bool moves_record(const struct instruction *instruction)
{
    return instruction->moved_count == 2 && instruction->moved[0] == ARCH_FP_REGISTER &&
           instruction->moved[1] == ARCH_LINK_REGISTER;
}

/* Whether this instruction points x29 at a record that has just been stored. */
static bool ends_prologue(const struct machine_code *region, size_t position)
{
    uint32_t word = word_at(region, position);
    int32_t offset = (int32_t)(word >> 10 & 0xfff);

    if (!IS_ADD_OF_SP_TO_FP(word))
        return region->is_go && word == GO_SETS_FP;
    for (size_t back = 1; back <= PROLOGUE_MAX_INSTRUCTIONS; back++) {
        struct instruction earlier =
            instruction_decode(word_at(region, position - back * INSTRUCTION_BYTES));

        if (moves_record(&earlier))
            return !earlier.is_load && earlier.slot - earlier.sp_change == offset;
        if (earlier.flow != FLOW_ON)
            break;
        offset += earlier.sp_change;
    }
    return false;
}

static bool reach(struct flood *flood, size_t position)
{
    if (position >= flood->region->code.len ||
        flood->reached_by[position / INSTRUCTION_BYTES] == flood->number)
        return true;

    struct unwind_rule known = region_rule(flood->region, position);

    if (known.kind != RULE_UNKNOWN) {
        flood->is_proven |= known.kind == RULE_NONE;
        return unwind_rule_keeps_frame(&known);
    }
    if (!flood->steps_left)
        return false;
    flood->steps_left--;
    flood->reached_by[position / INSTRUCTION_BYTES] = flood->number;
    flood->positions[flood->count++] = (uint32_t)position;
    return true;
}

static bool follow(struct flood *flood, size_t position)
{
    struct instruction instruction = instruction_decode(word_at(flood->region, position));
    size_t next = position + INSTRUCTION_BYTES;
    size_t target = position + (size_t)instruction.distance;

    for (int i = 0; i < instruction.moved_count; i++) {
        if (!instruction.is_load && instruction.moved[i] == ARCH_LINK_REGISTER)
            return false;
    }
    if (instruction.written >> ARCH_FP_REGISTER & 1) {
        flood->is_proven |= moves_record(&instruction);
        return instruction.is_load;
    }
    switch (instruction.flow) {
    case FLOW_RETURN:
        return false;
    case FLOW_INDIRECT_JUMP:
    case FLOW_TRAP:
        return true;
    case FLOW_JUMP:
        return reach(flood, target);
    case FLOW_BRANCH:
        return reach(flood, next) && reach(flood, target);
    case FLOW_CALL:
        flood->is_proven |= flood->origin == AFTER_CALL;
        return true;
    default:
        return reach(flood, next);
    }
}

static bool follow_all(struct flood *flood, size_t first)
{
    for (size_t i = first; i < flood->count; i++) {
        if (!follow(flood, flood->positions[i]))
            return false;
    }
    return true;
}

/* A case of a switch may make calls before it shows whose it is. */
static void look_past_calls(struct flood *flood)
{
    for (size_t i = 0; i < flood->count && !flood->is_proven; i++) {
        size_t position = flood->positions[i];
        size_t first = flood->count;

        if (instruction_decode(word_at(flood->region, position)).flow == FLOW_CALL &&
            !(reach(flood, position + INSTRUCTION_BYTES) && follow_all(flood, first))) {
            flood->is_proven = false;
            return;
        }
    }
}

static void flood_from(struct flood *flood, size_t start, enum origin origin)
{
    flood->number++;
    flood->count = 0;
    flood->origin = origin;
    flood->is_proven = origin == AFTER_PROLOGUE;
    if (!reach(flood, start) || !follow_all(flood, 0))
        return;

    size_t count = flood->count;

    look_past_calls(flood);
    for (size_t i = 0; flood->is_proven && i < count; i++)
        region_fill(flood->region, flood->positions[i], flood->positions[i] + INSTRUCTION_BYTES,
                    (struct unwind_rule){.kind = RULE_NONE});
}

void flood_frames(const struct machine_code *region)
{
    AUTO_FREE struct flood *flood = xcalloc(1, sizeof(*flood));

    flood->region = region;
    flood->steps_left = REGION_MAX_STEPS;
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        for (size_t at = from + -(region->address + from) % INSTRUCTION_BYTES; at < to;
             at += INSTRUCTION_BYTES) {
            uint32_t word = word_at(region, at);
            enum flow flow = instruction_decode(word).flow;
            size_t next = at + INSTRUCTION_BYTES;

            /* A goroutine's first function returns into goexit: a nop, then a call. */
            if (region->is_go && word == GO_NOP && !word_at(region, at - INSTRUCTION_BYTES) &&
                instruction_decode(word_at(region, next)).flow == FLOW_CALL)
                region_fill(region, at, next + INSTRUCTION_BYTES,
                            (struct unwind_rule){.kind = RULE_ENTRY});
            else if (ends_prologue(region, at))
                flood_from(flood, next, AFTER_PROLOGUE);
            else if (flow == FLOW_CALL && region_rule(region, at).kind == RULE_NONE)
                flood_from(flood, next, AFTER_CALL);
            else if (flow == FLOW_CALL || (flow >= FLOW_JUMP && flow != FLOW_UNKNOWN))
                flood_from(flood, next, ANYWHERE);
        }
    }
}

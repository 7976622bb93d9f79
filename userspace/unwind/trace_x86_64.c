/* Nothing says where a function begins or which calls return, so a trace is a guess that has to be
 * proven. It starts with a guessed shape of the frame where the code before does not run on, and
 * follows every path. An instruction is proven if a path leads from it to an anchor: a return with
 * a level stack, code whose known rule agrees, or the prologue that makes a frame record. That
 * holds wherever the trace began. What follows a proven instruction is proven up to the next call.
 *
 * The code after a call is followed last, and on trial: where it contradicts the rest, the call is
 * taken for one that never returns. */
#include "unwind/trace_x86_64.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/instruction_x86_64.h"

#define WORD_BYTES 8
#define CALL_ALIGNMENT_BYTES 16
#define TRACE_MAX_INSTRUCTIONS 16384
#define REGION_MAX_STEPS (4 * CANVAS_BYTES)
#define PROOF_MAX_ROUNDS 16
#define FRAME_MAX_BYTES (1 << 28)
#define SAVED_REGISTERS_MAX_BYTES 40
#define FRAME_MIN_ACCESSES 8
#define COLD_MAX_INSTRUCTIONS 1024
#define DEPTH_UNKNOWN (-1)

/* Depths are bytes of stack below the return address. */
struct shape {
    int32_t depth;       /* DEPTH_UNKNOWN only with `has_frame` */
    int16_t fp_depth;    /* just after rbp was pushed, or 0 */
    int16_t extra_depth; /* likewise for rbx */
    bool has_frame;      /* rbp points to where it was pushed */
};

struct step {
    uint32_t position;
    struct shape shape;
    uint16_t successors[2]; /* numbers of steps, from 1; or 0 */
    uint8_t len;
    uint8_t effect;
    int8_t addresses_by; /* the register by which it reaches a local variable, or NO_REGISTER */
    bool is_proven;
    bool may_not_return; /* a call whose proof says nothing of the code after it */
};

struct tracer {
    const struct machine_code *region;
    size_t steps_left;
    struct shape switch_shape; /* at the last proven indirect jump that had a frame or depth */
    size_t count;
    bool lacks_anchor[CANVAS_BYTES]; /* as a block of a function with a frame */
    uint16_t step_at[CANVAS_BYTES];  /* from 1; stale past `count` */
    struct step steps[TRACE_MAX_INSTRUCTIONS];
};

static struct unwind_rule rule_of(struct shape shape)
{
    struct unwind_rule rule = {
        .kind = RULE_OFFSET,
        .base = shape.has_frame ? ARCH_FP_REGISTER : ARCH_SP_REGISTER,
        .cfa_offset = (shape.has_frame ? shape.fp_depth : shape.depth) + WORD_BYTES,
    };
    const int depths[SAVED_REGISTER_COUNT] = {
        [SAVED_FP] = shape.fp_depth, [SAVED_EXTRA] = shape.extra_depth};

    for (unsigned which = 0; which < SAVED_REGISTER_COUNT; which++) {
        if (which == SAVED_RETURN_ADDRESS || depths[which]) {
            rule.saved[which] = (int16_t)(-WORD_BYTES - depths[which]);
            rule.saved_how |= SAVED_AT_CFA << 2 * which;
        }
    }
    return rule;
}

struct unwind_rule trace_bare_rule(int32_t depth_bytes)
{
    return rule_of((struct shape){.depth = depth_bytes});
}

static bool have_one_cfa(struct shape a, struct shape b)
{
    return a.has_frame == b.has_frame && a.fp_depth == b.fp_depth &&
           (a.has_frame || a.depth == b.depth);
}

static bool agrees(struct shape shape, const struct unwind_rule *known)
{
    struct unwind_rule traced = rule_of(shape);

    return (known->kind == RULE_OFFSET || known->kind == RULE_PLT) && known->base == traced.base &&
           known->cfa_offset == traced.cfa_offset &&
           known->saved[SAVED_RETURN_ADDRESS] == traced.saved[SAVED_RETURN_ADDRESS] &&
           known->saved[SAVED_FP] == traced.saved[SAVED_FP];
}

static bool set_depth(struct shape *shape, int64_t depth)
{
    if (depth < shape->fp_depth || depth > FRAME_MAX_BYTES)
        return false;
    shape->depth = (int32_t)depth;
    if (depth < shape->extra_depth)
        shape->extra_depth = 0;
    return true;
}

static bool grow(struct shape *shape, int32_t bytes)
{
    return shape->depth == DEPTH_UNKNOWN || set_depth(shape, (int64_t)shape->depth + bytes);
}

static bool overwrite(struct shape *shape, uint32_t registers)
{
    if (registers >> ENCODED_RSP & 1)
        shape->depth = DEPTH_UNKNOWN;
    if (registers >> ENCODED_RBP & 1)
        shape->has_frame = false;
    if (shape->has_frame)
        return true;
    return shape->depth != DEPTH_UNKNOWN && (shape->fp_depth || !(registers >> ENCODED_RBP & 1)) &&
           (shape->extra_depth || !(registers >> ENCODED_RBX & 1));
}

static bool push(struct shape *shape, int reg)
{
    if (!grow(shape, WORD_BYTES))
        return false;
    if (shape->depth == DEPTH_UNKNOWN || shape->depth > INT16_MAX - WORD_BYTES)
        return true;
    if (reg == ENCODED_RBP && !shape->fp_depth)
        shape->fp_depth = (int16_t)shape->depth;
    /* Inside a frame rbx is not followed: that would double the rows of compiled code. */
    if (reg == ENCODED_RBX && !shape->extra_depth && !shape->has_frame)
        shape->extra_depth = (int16_t)shape->depth;
    return true;
}

static bool pop(struct shape *shape, int reg)
{
    if (reg == ENCODED_RBP && shape->depth == shape->fp_depth) {
        shape->fp_depth = 0;
        shape->has_frame = false;
    } else if (reg != NO_REGISTER && !overwrite(shape, 1u << reg)) {
        return false;
    }
    return grow(shape, -WORD_BYTES);
}

/* Whether rsp + `offset` is where rbp was saved. */
static bool is_fp_slot(const struct shape *shape, int32_t offset)
{
    return shape->fp_depth && shape->depth != DEPTH_UNKNOWN &&
           (int64_t)shape->depth - offset == shape->fp_depth;
}

/* Returns false where the instruction does something to the frame that we cannot follow. */
static bool apply(struct shape *shape, const struct instruction *instruction)
{
    int32_t operand = instruction->operand;

    switch (instruction->effect) {
    case EFFECT_PLAIN:
        return overwrite(shape, instruction->written);
    case EFFECT_PUSH:
        return push(shape, instruction->moved);
    case EFFECT_POP:
        return pop(shape, instruction->moved);
    case EFFECT_GROW_STACK:
        return grow(shape, operand);
    case EFFECT_STORE_FP:
        if (!shape->fp_depth && operand >= 0 && operand < shape->depth &&
            shape->depth - operand < INT16_MAX - WORD_BYTES)
            shape->fp_depth = (int16_t)(shape->depth - operand);
        return true;
    case EFFECT_LOAD_FP:
        if (!is_fp_slot(shape, operand))
            return overwrite(shape, 1u << ENCODED_RBP);
        shape->fp_depth = 0;
        shape->has_frame = false;
        return true;
    case EFFECT_FP_FROM_SP:
        if (shape->has_frame && operand >= 0)
            return false; /* another function's prologue */
        if (!is_fp_slot(shape, operand))
            return overwrite(shape, 1u << ENCODED_RBP);
        shape->has_frame = true;
        return true;
    case EFFECT_SP_FROM_FP:
        if (!shape->has_frame)
            return false;
        return set_depth(shape, (int64_t)shape->fp_depth - operand);
    case EFFECT_LEAVE:
        return shape->has_frame && set_depth(shape, shape->fp_depth) && pop(shape, ENCODED_RBP);
    case EFFECT_RETURN:
        return !shape->depth;
    default:
        return instruction->effect != EFFECT_UNKNOWN;
    }
}

/* Returns false where `shape` contradicts what is known of `position`. */
static bool reach(struct tracer *tracer, struct step *from, size_t position, struct shape shape)
{
    if (position >= tracer->region->code.len)
        return true;

    uint16_t *number = &tracer->step_at[position];

    if (region_has_rule(tracer->region, position)) {
        struct unwind_rule known = region_rule(tracer->region, position);
        bool is_right = agrees(shape, &known);

        from->is_proven |= is_right;
        return is_right;
    }
    if (!*number || *number > tracer->count || tracer->steps[*number - 1].position != position) {
        if (tracer->count == TRACE_MAX_INSTRUCTIONS || !tracer->steps_left)
            return true;
        tracer->steps_left--;
        tracer->steps[tracer->count++] = (struct step){(uint32_t)position, .shape = shape};
        *number = (uint16_t)tracer->count;
    }
    from->successors[from->successors[0] != 0] = *number;
    return have_one_cfa(shape, tracer->steps[*number - 1].shape);
}

/* Every Go function that saves rbp keeps a frame, so its epilogue tells the depth. Around a call of
 * duffzero or duffcopy it links in a record below the stack pointer. */
static void assume_go_frame(const struct step *step, const struct machine_code *region,
                            struct instruction *instruction, struct shape *shape)
{
    static const uint8_t unlink[] = {0x48, 0x8b, 0x6d, 0}; /* mov (%rbp), %rbp */
    bool restores_fp = instruction->effect == EFFECT_LOAD_FP ||
                       (instruction->effect == EFFECT_POP && instruction->moved == ENCODED_RBP);

    instruction->written &= ~(1u << ENCODED_RBX); /* no caller expects it back */
    if (restores_fp && shape->depth == DEPTH_UNKNOWN)
        set_depth(shape, (int64_t)shape->fp_depth + instruction->operand);
    if (instruction->len == sizeof(unlink) && shape->fp_depth == WORD_BYTES &&
        !memcmp(region->code.data + step->position, unlink, sizeof(unlink))) {
        instruction->written = 0;
        shape->has_frame = true;
    }
}

/* The C ABI's alignment fails a block that was taken for a function's start, and a function that
 * was taken for what follows a call. Go has none, but puts a nop after a function's last call. */
static bool may_call(const struct machine_code *region, struct shape shape, size_t next)
{
    if (region->is_go)
        return shape.depth || instruction_decode(region->code, next).len > 1;
    return shape.depth == DEPTH_UNKNOWN || shape.depth % CALL_ALIGNMENT_BYTES == WORD_BYTES;
}

static bool follow(struct tracer *tracer, struct step *step)
{
    struct instruction instruction = instruction_decode(tracer->region->code, step->position);
    struct shape shape = step->shape;
    size_t next = step->position + instruction.len;
    size_t target = next + (size_t)instruction.operand;

    step->len = (uint8_t)instruction.len;
    step->effect = (uint8_t)instruction.effect;
    step->addresses_by = (int8_t)instruction.base;
    if (instruction.base == ENCODED_RBP && instruction.displacement >= -SAVED_REGISTERS_MAX_BYTES)
        step->addresses_by = NO_REGISTER;
    if (tracer->region->is_go)
        assume_go_frame(step, tracer->region, &instruction, &shape);
    /* Such a path ends without a verdict: it is cut off, or its frame ends at an unknown depth. */
    if ((instruction.effect == EFFECT_UNKNOWN &&
         tracer->region->code.len - step->position < INSTRUCTION_MAX_BYTES) ||
        (shape.depth == DEPTH_UNKNOWN && instruction.effect == EFFECT_POP &&
         instruction.moved == ENCODED_RBP))
        return true;
    if (!apply(&shape, &instruction))
        return false;
    switch (instruction.effect) {
    case EFFECT_RETURN:
        step->is_proven = true;
        return true;
    case EFFECT_CALL:
        return may_call(tracer->region, shape, next);
    case EFFECT_INDIRECT_JUMP:
    case EFFECT_TRAP:
        return true;
    case EFFECT_JUMP:
        return reach(tracer, step, target, shape);
    case EFFECT_BRANCH:
        return reach(tracer, step, next, shape) && reach(tracer, step, target, shape);
    default:
        step->is_proven = instruction.effect == EFFECT_FP_FROM_SP && shape.has_frame &&
                          shape.fp_depth == WORD_BYTES;
        return reach(tracer, step, next, shape);
    }
}

static bool follow_from(struct tracer *tracer, size_t first)
{
    for (size_t i = first; i < tracer->count; i++) {
        if (!follow(tracer, &tracer->steps[i]))
            return false;
    }
    return true;
}

/* Whether a step from `first` on makes a call, has given up the frame, or joins an earlier one. */
static bool stays_in_function(const struct tracer *tracer, size_t first)
{
    for (const struct step *step = tracer->steps + first; step < tracer->steps + tracer->count;
         step++) {
        if (step->effect == EFFECT_CALL || !step->shape.fp_depth ||
            step->successors[0] - 1u < first || step->successors[1] - 1u < first)
            return true;
    }
    return false;
}

static void follow_return(struct tracer *tracer, struct step *call)
{
    size_t first = tracer->count;
    size_t next = call->position + call->len;

    /* Only the depth at a function's start is sure enough to be carried through padding. */
    if (tracer->steps[0].shape.depth &&
        instruction_decode(tracer->region->code, next).effect == EFFECT_NOP &&
        !tracer->region->is_go)
        return;
    if (!reach(tracer, call, next, call->shape) || !follow_from(tracer, first)) {
        tracer->count = first;
        call->successors[0] = 0;
    }
    /* A function with a frame may never return. The next function would not get as far as a call
     * without a contradiction, if the depth is known. */
    call->may_not_return = !call->shape.has_frame || call->shape.depth == DEPTH_UNKNOWN ||
                           !stays_in_function(tracer, first);
}

/* A region may hold neither end of a long function. It shows its frame by keeping its variables
 * well below an rbp that it never sets, and next to none at rsp. Code that is mostly calls may be
 * the cold parts of several functions in a row. */
static void prove_by_variables(struct tracer *tracer)
{
    size_t by_fp = 0, by_sp = 0, branches = 0, calls = 0;

    for (const struct step *step = tracer->steps; step < tracer->steps + tracer->count; step++) {
        by_fp += step->addresses_by == ENCODED_RBP;
        by_sp += step->addresses_by == ENCODED_RSP;
        branches += step->effect == EFFECT_BRANCH;
        calls += step->effect == EFFECT_CALL;
    }
    if (by_fp < FRAME_MIN_ACCESSES * (1 + by_sp) ||
        (calls > branches + by_fp / 4 && tracer->count < COLD_MAX_INSTRUCTIONS))
        return;
    for (struct step *step = tracer->steps; step < tracer->steps + tracer->count; step++)
        step->is_proven |= step->addresses_by == ENCODED_RBP && step->shape.has_frame;
}

static void spread_proof(struct tracer *tracer)
{
    struct step *steps = tracer->steps;
    bool has_spread = true;

    for (int round = 0; round < PROOF_MAX_ROUNDS && has_spread; round++) {
        has_spread = false;
        for (struct step *step = steps + tracer->count; step-- > steps;) {
            for (size_t i = 0; i < ARRAY_LEN(step->successors) && !step->is_proven; i++) {
                step->is_proven = step->successors[i] && steps[step->successors[i] - 1].is_proven;
                has_spread |= step->is_proven;
            }
        }
    }
    for (const struct step *step = steps; step < steps + tracer->count; step++) {
        if (!step->is_proven || step->may_not_return)
            continue;
        for (size_t i = 0; i < ARRAY_LEN(step->successors) && step->successors[i]; i++) {
            struct step *next = &steps[step->successors[i] - 1];

            /* The proof of a frame says nothing of a guessed depth. */
            next->is_proven |= !steps[0].shape.has_frame || next->shape.has_frame;
        }
    }
}

/* Neighbouring instructions mostly share a rule, and are painted together. */
static void paint(struct tracer *tracer)
{
    const struct machine_code *region = tracer->region;

    for (size_t i = 0; i < tracer->count; i++) {
        const struct step *first = &tracer->steps[i];
        size_t end = first->position;

        while (end < region->code.len) {
            size_t number = tracer->step_at[end];
            const struct step *step = &tracer->steps[number ? number - 1 : 0];

            if (number > tracer->count || step->position != end || !step->is_proven ||
                region_has_rule(region, end) || !have_one_cfa(first->shape, step->shape) ||
                first->shape.extra_depth != step->shape.extra_depth)
                break;
            end += step->len;
        }
        if (end > first->position)
            region_fill(region, first->position, end, rule_of(first->shape));
        if (first->is_proven && first->effect == EFFECT_INDIRECT_JUMP && first->shape.depth)
            tracer->switch_shape = first->shape;
    }
}

/* Returns whether `start` has a rule now. */
static bool trace(struct tracer *tracer, size_t start, struct shape guess)
{
    tracer->count = 0;
    if (!reach(tracer, &(struct step){0}, start, guess) || !tracer->count ||
        !follow_from(tracer, 0))
        return false;
    for (struct step *step = tracer->steps; step < tracer->steps + tracer->count; step++) {
        if (step->effect == EFFECT_CALL)
            follow_return(tracer, step);
    }
    if (guess.depth == DEPTH_UNKNOWN)
        prove_by_variables(tracer);
    spread_proof(tracer);
    paint(tracer);
    for (size_t i = 0; guess.depth == DEPTH_UNKNOWN && i < tracer->count; i++)
        tracer->lacks_anchor[tracer->steps[i].position] = true;
    return tracer->steps[0].is_proven;
}

/* The code is a function, a case of a switch, or any block of a function with a frame. What follows
 * a call is no case, and may have that call's arguments on the stack. */
static void trace_block(struct tracer *tracer, size_t start, bool follows_call)
{
    bool may_be_case = tracer->switch_shape.depth && !follows_call;

    if (!trace(tracer, start, (struct shape){0}) &&
        !(may_be_case && trace(tracer, start, tracer->switch_shape)) &&
        !tracer->lacks_anchor[start])
        trace(tracer, start, (struct shape){DEPTH_UNKNOWN, WORD_BYTES, .has_frame = true});
}

static size_t skip_padding(const struct machine_code *region, size_t position)
{
    while (position < region->code.len && !region_has_rule(region, position)) {
        uint8_t first = region->code.data[position];

        if (first == 0xcc || first == 0x90 || first == 0) {
            position++;
            continue;
        }

        struct instruction instruction = instruction_decode(region->code, position);

        if (instruction.effect != EFFECT_NOP ||
            region_has_rule(region, position + instruction.len - 1))
            break;
        position += instruction.len;
    }
    return position;
}

/* Moves past the first instruction that does not run on, or may not, or up to one that has a rule.
 * Returns whether that was a call. */
static bool skip_block(const struct machine_code *region, size_t *position)
{
    struct instruction instruction = {0};

    while (*position < region->code.len && !region_has_rule(region, *position) &&
           instruction.effect < EFFECT_JUMP && instruction.effect != EFFECT_CALL) {
        instruction = instruction_decode(region->code, *position);
        *position += instruction.len;
    }
    return instruction.effect == EFFECT_CALL;
}

/* glibc's ENTRY pads with nops that the function before may run through, as __memcpy_chk does. So
 * padding takes the rule of the code after it, which also saves two rows a function. */
static void fill_padding(const struct machine_code *region, size_t from, size_t to)
{
    struct unwind_rule rule = region_rule(region, to);

    if (rule.kind == RULE_OFFSET)
        region_fill(region, from, to, rule);
}

void trace_gaps(const struct machine_code *region)
{
    AUTO_FREE struct tracer *tracer = xcalloc(1, sizeof(*tracer));

    tracer->region = region;
    tracer->steps_left = REGION_MAX_STEPS;
    for (size_t i = 0; i < region->section_count; i++)
        trace(tracer, region->section_addresses[i] - region->address, (struct shape){0});

    /* A region may begin inside an instruction. */
    size_t position = 0;
    bool follows_call = !region->starts_segment && skip_block(region, &position);

    while (position < region->code.len) {
        size_t from = region_skip_rules(region, position);
        size_t start = skip_padding(region, from);

        follows_call &= from == position;
        if (start < region->code.len && !region_has_rule(region, start))
            trace_block(tracer, start, follows_call);
        fill_padding(region, from, start);
        position = start;
        follows_call = skip_block(region, &position);
    }
}

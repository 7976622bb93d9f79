/* Rules for arm64 code without call frame information: PLT stubs, start-up code, and all of the
 * vdso. The frame pointer would skip the caller of each leaf there. Functions are traced along
 * every path, and get rules only if the stack is level and the link register back at each return.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/canvas.h"
#include "unwind/frame_flood_arm64.h"
#include "unwind/instruction_arm64.h"
#include "unwind/machine.h"

#define WORD_BYTES 8
#define TRACE_MAX_INSTRUCTIONS 2048
#define REGION_MAX_STEPS (8 * CHUNK_BYTES / INSTRUCTION_BYTES)
#define PROOF_MAX_ROUNDS 16
#define FRAME_MAX_BYTES INT16_MAX
#define ENTRY_STUB_MAX_BYTES 128
#define CHECKED_MAX_BYTES 512

#define SYSTEM_CALL_SIGRETURN 139
#define SYSTEM_CALL_CLONE 220
#define SYSTEM_CALL_CLONE3 435

#define AUTIA1716 0xd503219f
#define PACIASP 0xd503233f
#define PUSH_X16_AND_LINK 0xa9bf7bf0
#define CLEAR_FP 0xd280001d
#define MOV_X0_SP 0x910003e0
#define MOV_X0_X19 0xaa1303e0
#define BEGIN_LAZY_BINDING 0xa9b327e8 /* stp x8, x9, [sp, #-208]! */
#define CMP_X0_0 0xf100001f
#define IS_ADD_TO_X16(word) (((word)&0x9f0003ff) == 0x91000210 || (word) == 0x8b110210)
#define IS_PUSH_OF_RECORD(word) (((word)&0xffe07fff) == 0xa9a07bfd)
#define IS_B_EQ(word) (((word)&0xff00001f) == 0x54000000)
#define IS_CBNZ_X0(word) (((word)&0xff00001f) == 0xb5000000)
#define IS_CBZ_X0(word) (((word)&0xff00001f) == 0xb4000000)

static const struct unwind_rule entry = {.kind = RULE_ENTRY};

/* 0, which is no instruction, outside the region. */
static uint32_t word_at(const struct machine_code *region, size_t position)
{
    uint32_t word = 0;

    if (position < region->code.len && region->code.len - position >= sizeof(word))
        memcpy(&word, region->code.data + position, sizeof(word));
    return word;
}

static size_t aligned(const struct machine_code *region, size_t position)
{
    return position + -(region->address + position) % INSTRUCTION_BYTES;
}

struct step {
    size_t position;
    struct frame_shape shape;
    uint16_t successors[2]; /* numbers of steps, from 1; or 0 */
    bool is_proven;         /* a path from it returns, or joins code whose rule is known */
};

struct tracer {
    const struct machine_code *region;
    size_t steps_left;
    uint16_t step_at[CANVAS_BYTES / INSTRUCTION_BYTES + 1]; /* from 1; stale past `count` */
    struct step steps[TRACE_MAX_INSTRUCTIONS];
    size_t count;
};

/* Returns false where the instruction does something to the frame that we cannot follow. */
static bool apply(struct frame_shape *shape, const struct instruction *instruction)
{
    uint32_t written = instruction->written;

    if (instruction->flow == FLOW_CALL)
        written |= 1u << ARCH_LINK_REGISTER;
    for (int i = 0; i < instruction->moved_count; i++) {
        uint32_t reg = instruction->moved[i];
        int32_t below = shape->depth_bytes - instruction->slot - i * WORD_BYTES;
        int32_t *place = reg == ARCH_FP_REGISTER ? &shape->fp_below : &shape->link_below;

        if ((reg != ARCH_FP_REGISTER && reg != ARCH_LINK_REGISTER) || below <= 0)
            continue;
        if (!instruction->is_load && !*place) {
            *place = below;
        } else if (instruction->is_load && *place == below) {
            *place = 0;
            written &= ~(1u << reg);
        }
    }
    shape->depth_bytes -= instruction->sp_change;
    return instruction->flow != FLOW_UNKNOWN && shape->depth_bytes <= FRAME_MAX_BYTES &&
           shape->depth_bytes >= MAX(shape->fp_below, shape->link_below) &&
           (shape->fp_below || !(written >> ARCH_FP_REGISTER & 1)) &&
           (shape->link_below || !(written >> ARCH_LINK_REGISTER & 1));
}

/* Returns false where `shape` contradicts what is known of `position`. */
static bool reach(struct tracer *tracer, struct step *from, size_t position,
                  struct frame_shape shape)
{
    if (position >= tracer->region->code.len)
        return true;

    struct unwind_rule known = region_rule(tracer->region, position);
    uint16_t *number = &tracer->step_at[position / INSTRUCTION_BYTES];

    if (known.kind != RULE_UNKNOWN) {
        struct unwind_rule traced = frame_shape_rule(shape);

        from->is_proven = true;
        return !memcmp(&known, &traced, sizeof(known));
    }
    if (!*number || *number > tracer->count || tracer->steps[*number - 1].position != position) {
        if (tracer->count == TRACE_MAX_INSTRUCTIONS || !tracer->steps_left)
            return false;
        tracer->steps_left--;
        tracer->steps[tracer->count++] = (struct step){position, .shape = shape};
        *number = (uint16_t)tracer->count;
    }
    from->successors[from->successors[0] != 0] = *number;
    return !memcmp(&tracer->steps[*number - 1].shape, &shape, sizeof(shape));
}

/* A PLT stub or a veneer. The PLT's header leaves what it has pushed to the dynamic linker. */
static bool leave_by_register(const struct tracer *tracer, struct step *step)
{
    const struct machine_code *region = tracer->region;
    uint32_t before = word_at(region, step->position - INSTRUCTION_BYTES);
    size_t first = tracer->steps[0].position;

    if (word_at(region, first) == ARM64_BTI_C)
        first += INSTRUCTION_BYTES;
    step->is_proven = IS_ADD_TO_X16(before) || before == AUTIA1716;
    return !step->shape.depth_bytes || word_at(region, first) == PUSH_X16_AND_LINK;
}

static bool begins_function(const struct machine_code *region, size_t position)
{
    uint32_t word = word_at(region, position);

    return word == PACIASP || word == ARM64_BTI_C || IS_PUSH_OF_RECORD(word);
}

static bool follow(struct tracer *tracer, struct step *step)
{
    struct instruction instruction = instruction_decode(word_at(tracer->region, step->position));
    struct frame_shape shape = step->shape;
    size_t next = step->position + INSTRUCTION_BYTES;
    size_t target = step->position + (size_t)instruction.distance;

    if (!apply(&shape, &instruction))
        return false;
    switch (instruction.flow) {
    case FLOW_RETURN:
        step->is_proven = true;
        return !shape.depth_bytes;
    case FLOW_INDIRECT_JUMP:
        return leave_by_register(tracer, step);
    case FLOW_TRAP:
        return true;
    case FLOW_JUMP:
        return reach(tracer, step, target, shape);
    case FLOW_BRANCH:
        return reach(tracer, step, next, shape) && reach(tracer, step, target, shape);
    case FLOW_CALL:
        return begins_function(tracer->region, next) || reach(tracer, step, next, shape);
    default:
        return reach(tracer, step, next, shape);
    }
}

/* What follows a call that never returns is another function, and nothing proves that path.
 * A path that leaves a proven instruction is sure up to its first call. */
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
        if (!step->is_proven ||
            instruction_decode(word_at(tracer->region, step->position)).flow == FLOW_CALL)
            continue;
        for (size_t i = 0; i < ARRAY_LEN(step->successors) && step->successors[i]; i++)
            steps[step->successors[i] - 1].is_proven = true;
    }
}

static void trace_function(struct tracer *tracer, size_t start)
{
    tracer->count = 0;
    reach(tracer, &(struct step){0}, start, (struct frame_shape){0});
    for (size_t i = 0; i < tracer->count; i++) {
        if (!follow(tracer, &tracer->steps[i]))
            return;
    }
    spread_proof(tracer);
    for (const struct step *step = tracer->steps; step < tracer->steps + tracer->count; step++) {
        if (step->is_proven)
            region_fill(tracer->region, step->position, step->position + INSTRUCTION_BYTES,
                        frame_shape_rule(step->shape));
    }
}

/* A function can begin only where the code before does not run on. A start in the middle of one
 * fails at its return, unless it has no frame there, and then the rules are right. */
static void trace_gaps(const struct machine_code *region)
{
    AUTO_FREE struct tracer *tracer = xcalloc(1, sizeof(*tracer));

    tracer->region = region;
    tracer->steps_left = REGION_MAX_STEPS;
    for (size_t i = 0; i < region->section_count; i++) {
        if (region->section_addresses[i] % INSTRUCTION_BYTES == 0)
            trace_function(tracer, region->section_addresses[i] - region->address);
    }
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        bool may_begin = from || region->starts_segment;

        for (size_t at = aligned(region, from); at < to; at += INSTRUCTION_BYTES) {
            uint32_t word = word_at(region, at);

            if ((may_begin || begins_function(region, at)) && word && !region_has_rule(region, at))
                trace_function(tracer, at);
            may_begin = instruction_decode(word).flow >= FLOW_JUMP;
        }
    }
}

/* The child of clone starts on a stack of its own, at the parent's next instruction. glibc's call
 * frame information tells only of the parent there, and musl has none. */
static void fill_clone(const struct machine_code *region, size_t after_call)
{
    uint32_t words[4];

    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        words[i] = word_at(region, after_call + i * INSTRUCTION_BYTES);

    bool is_glibc = words[0] == CMP_X0_0 && IS_B_EQ(words[1]) && words[3] == ARM64_RET;
    bool is_musl =
        IS_CBZ_X0(words[0]) && words[1] == ARM64_RET && !region_has_rule(region, after_call);
    size_t child = after_call + 2 * (size_t)INSTRUCTION_BYTES;
    struct unwind_rule rule = frame_shape_rule((struct frame_shape){0});

    if (!is_glibc && !is_musl)
        return;
    rule.kind = RULE_CLONE;
    region_clear(region, after_call, child);
    region_fill(region, after_call, child, rule);
    if (is_musl) /* ldp, blr, mov, svc */
        region_fill(region, child, child + 4 * (size_t)INSTRUCTION_BYTES, entry);
}

static void replace(const struct machine_code *region, size_t from, size_t to,
                    struct unwind_rule rule)
{
    region_clear(region, from, to);
    region_fill(region, from, to, rule);
}

static bool is_landing_pad(uint32_t word)
{
    return word == ARM64_BTI_C || word == ARM64_NOP;
}

/* makecontext's functions return to the first byte of glibc's __startcontext. */
static bool is_start_of_context(const struct machine_code *region, size_t at)
{
    return is_landing_pad(word_at(region, at - INSTRUCTION_BYTES)) &&
           IS_CBNZ_X0(word_at(region, at + INSTRUCTION_BYTES)) &&
           instruction_decode(word_at(region, at + 2 * (size_t)INSTRUCTION_BYTES)).flow ==
               FLOW_JUMP &&
           region_rule(region, at).kind == RULE_OFFSET && !region_rule(region, at).cfa_offset;
}

/* Code whose call frame information is missing or false, and that is known by its instructions. A
 * walk looks up the byte before a return address, and the byte after a system call. */
static void correct_known_code(const struct machine_code *region)
{
    const struct frame_shape after_plt = {2 * WORD_BYTES, .link_below = WORD_BYTES};
    const struct unwind_rule signal = {.kind = RULE_SIGNAL};

    for (size_t at = aligned(region, 1); at < region->code.len; at += INSTRUCTION_BYTES) {
        uint32_t word = word_at(region, at);
        size_t before = at - INSTRUCTION_BYTES;
        size_t end = at + 2 * (size_t)INSTRUCTION_BYTES;
        bool makes_call = word_at(region, at + INSTRUCTION_BYTES) == ARM64_SVC;

        if (makes_call && word == ARM64_MOV_X8(SYSTEM_CALL_SIGRETURN)) {
            replace(region, at - 1, end, signal);
            region_fill(region, end, end + 1, signal);
        } else if (makes_call && (word == ARM64_MOV_X8(SYSTEM_CALL_CLONE) ||
                                  word == ARM64_MOV_X8(SYSTEM_CALL_CLONE3))) {
            fill_clone(region, end);
        } else if (word == MOV_X0_X19 && is_start_of_context(region, at)) {
            replace(region, before - MIN(before, 1), end + INSTRUCTION_BYTES, entry);
        } else if (word == BEGIN_LAZY_BINDING && is_landing_pad(word_at(region, before)) &&
                   region_rule(region, at).cfa_offset == after_plt.depth_bytes) {
            replace(region, before, at, frame_shape_rule(after_plt));
        }
    }
}

/* Old linkers give a library the start of .text as its entry, so the address alone proves nothing.
 * A real entry clears the frame pointer or passes on the stack pointer. */
static void fill_entry_stub(const struct machine_code *region)
{
    size_t start = region->entry_address - region->address;
    size_t end = start;

    if (is_landing_pad(word_at(region, end)))
        end += INSTRUCTION_BYTES;
    if (word_at(region, end) != CLEAR_FP && word_at(region, end) != MOV_X0_SP)
        return;
    for (enum flow last = FLOW_ON;
         end - start < ENTRY_STUB_MAX_BYTES && !begins_function(region, end);) {
        enum flow flow = instruction_decode(word_at(region, end)).flow;

        end += INSTRUCTION_BYTES;
        /* glibc's ends in a call of __libc_start_main and one of abort. */
        if ((flow >= FLOW_JUMP && flow != FLOW_UNKNOWN) || (flow == FLOW_CALL && last == flow))
            break;
        last = flow;
    }
    region_fill(region, start, end, entry);
    /* Its FDE begins a word late, and in a static program takes in the jump to main after it. */
    replace(region, start, start + INSTRUCTION_BYTES, entry);
    if (region_rule(region, end).kind == RULE_ENTRY && is_landing_pad(word_at(region, end)) &&
        instruction_decode(word_at(region, end + INSTRUCTION_BYTES)).flow == FLOW_JUMP)
        replace(region, end, end + 2 * (size_t)INSTRUCTION_BYTES,
                frame_shape_rule((struct frame_shape){0}));
}

size_t machine_rule_holds_until(const struct machine_code *region, size_t from, size_t to,
                                const struct unwind_rule *rule)
{
    struct unwind_rule bare = frame_shape_rule((struct frame_shape){0});

    if (memcmp(rule, &bare, sizeof(bare)) != 0)
        return to;
    for (size_t at = from; at < MIN(to, from + CHECKED_MAX_BYTES); at += INSTRUCTION_BYTES) {
        struct instruction instruction = instruction_decode(word_at(region, at));

        if (instruction.sp_change < 0 || instruction.written >> ARCH_LINK_REGISTER & 1)
            return at;
        if (instruction.flow >= FLOW_JUMP)
            break;
    }
    return to;
}

void machine_synthesize_rules(const struct machine_code *region)
{
    if (region->entry_address)
        fill_entry_stub(region);
    correct_known_code(region);
    trace_gaps(region);
    flood_frames(region);
}

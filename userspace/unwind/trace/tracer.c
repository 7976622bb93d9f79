/* A guessed frame is proven by an anchor: a return with a level stack, or code whose known rule
 * agrees. All that follows from a right frame is right, so one anchor proves a whole trace, and one
 * contradiction refutes it.
 *
 * That holds along edges which the CPU is sure to take. The others are followed last, and on
 * trial: the return from a call, an entry of a jump table, a tail call off the canvas. A trial runs
 * up to the next such edges, and is undone if it fails. */
#include "unwind/trace/tracer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "unwind/table.h"

#define TRACE_MAX_STEPS 60000
#define GUESS_MAX_STEPS 512
#define TRACE_MAX_EDGES 8192
#define TRACE_MAX_BODIES 16
#define FINDINGS_MAX_BODIES 2048
#define ARGUMENTS_MAX_BYTES 256
#define STEP_BUCKETS (1 << 16)
#define TABLE_MAX_ENTRIES 1024
#define TABLE_MAX_PROBES 12
#define PROBE_LOOP_MAX_INSTRUCTIONS 4

struct step {
    uint64_t address;
    struct unwind_rule rule;
    uint16_t bucket;
    uint8_t len;
};

enum edge_kind {
    EDGE_DIRECT,
    EDGE_FAR,
    EDGE_RETURN,
    EDGE_INDIRECT,
    EDGE_LOST, /* it is never followed */
};

struct edge {
    enum edge_kind kind;
    uint64_t address;    /* where it leads; for EDGE_INDIRECT, the end of the jump */
    struct value target; /* of the call, or of the indirect jump */
    struct frame frame;
};

struct edge_list {
    struct edge *items;
    size_t len;
    size_t capacity;
};

/* What the paths from one address have met. */
struct outcome {
    bool is_refuted;
    bool is_anchored;
    bool has_joined;       /* a step from before this trial */
    bool looks_like_entry; /* see note_signs_of_entry */
    bool has_private_call; /* one that breaks the C ABI */
    bool has_ordinary_call;
};

struct tracer {
    struct code_reader *reader;
    struct callees callees;
    bool is_proven;
    bool is_likely; /* it begins as only a function does, and nothing has belied that */
    bool is_doubted;
    VEC(struct step) steps;
    struct u64_list tables; /* that have been tried */
    struct edge_list sure;
    struct edge_list trials;
    uint16_t buckets[STEP_BUCKETS]; /* numbers of steps, from 1; stale where a step disagrees */
};

struct tracer *tracer_new(struct code_reader *reader)
{
    struct tracer *tracer = xcalloc(1, sizeof(*tracer));

    tracer->reader = tracer->callees.reader = reader;
    return tracer;
}

void tracer_free(struct tracer *tracer)
{
    callees_free(&tracer->callees);
    VEC_FREE(&tracer->steps);
    VEC_FREE(&tracer->tables);
    VEC_FREE(&tracer->sure);
    VEC_FREE(&tracer->trials);
    free(tracer);
}

static bool is_on_canvas(const struct tracer *tracer, uint64_t address)
{
    return address - tracer->reader->region->address < tracer->reader->region->code.len;
}

/* Returns NULL where there is none, and then the bucket for it. Steps are only ever dropped from
 * the end, so no run of buckets gets a hole. */
static const struct step *find_step(const struct tracer *tracer, uint64_t address, uint16_t *bucket)
{
    for (*bucket = (uint16_t)address;; *bucket += 257) {
        size_t number = tracer->buckets[*bucket];

        if (!number || number > tracer->steps.len ||
            tracer->steps.items[number - 1].bucket != *bucket)
            return NULL;
        if (tracer->steps.items[number - 1].address == address)
            return &tracer->steps.items[number - 1];
        if (!code_reader_spend(tracer->reader))
            return NULL; /* and the trace ends at its next instruction */
    }
}

static void add_edge(struct tracer *tracer, enum edge_kind kind, uint64_t address,
                     struct value target, const struct frame *frame)
{
    struct edge_list *list = kind == EDGE_DIRECT ? &tracer->sure : &tracer->trials;

    if (list->len < TRACE_MAX_EDGES)
        VEC_PUSH(list, (struct edge){kind, address, target, *frame});
}

static void add_jump(struct tracer *tracer, uint64_t from, struct value target,
                     const struct frame *frame)
{
    uint64_t to = (uint64_t)target.number;
    bool is_tail_call =
        is_on_canvas(tracer, from) && !is_on_canvas(tracer, to) && frame_is_bare(frame);

    add_edge(tracer, is_tail_call ? EDGE_FAR : EDGE_DIRECT, to, target, frame);
}

/* Whether the path ends here, because this address has a rule already. */
static bool meets_known_code(const struct tracer *tracer, uint64_t address,
                             const struct frame *frame, struct outcome *outcome)
{
    const struct machine_code *region = tracer->reader->region;

    if (!region_has_rule(region, address - region->address))
        return false;

    struct unwind_rule known = region_rule(region, address - region->address);

    if (frame_agrees(frame, &known))
        outcome->is_anchored = true;
    else if (known.kind != RULE_ENTRY && known.kind < RULE_UNKNOWN)
        outcome->is_refuted = true;
    return true;
}

/* A function that never returns has no anchor. But no other block makes a frame record,
 * makes room for the link register, gives back
 * registers that it has itself saved, or aligns the stack for a call from the depth of an entry. */
static void note_signs_of_entry(const struct tracer *tracer, const struct instruction *instruction,
                                const struct frame *frame, struct outcome *outcome)
{
    if (!frame->has_grown)
        return;
    if ((frame->rule.base == ARCH_FP_REGISTER && unwind_rule_keeps_frame(&frame->rule)) ||
        (ARCH_HAS_LINK_REGISTER && frame_may_call_c(frame)))
        outcome->looks_like_entry = true;
    else if (instruction->flow == FLOW_JUMP && instruction->via != NO_REGISTER)
        outcome->looks_like_entry |= frame_is_bare(frame) && frame->saved >> SAVED_FP;
    else if (instruction->flow == FLOW_CALL && frame->rule.base == ARCH_SP_REGISTER &&
             frame->rule.kind == RULE_OFFSET && !tracer->reader->region->is_go)
        outcome->looks_like_entry |= frame_may_call_c(frame);
}

static void follow_call(struct tracer *tracer, uint64_t next, struct value callee,
                        struct frame *frame, struct outcome *outcome)
{
    bool is_ordinary = frame_may_call_c(frame) || tracer->reader->region->is_go;

    outcome->has_ordinary_call |= is_ordinary;
    outcome->has_private_call |= !is_ordinary;
    frame_return_from_call(frame);
    /* A walk uses a call's rule while the callee runs, so it cannot rest on the link register. */
    tracer->steps.items[tracer->steps.len - 1].rule = frame->rule;
    outcome->is_refuted |= frame->rule.kind == RULE_UNKNOWN;
    add_edge(tracer, EDGE_RETURN, next, callee, frame);
}

static bool has_tried_table(const struct tracer *tracer, struct value target)
{
    VEC_FOR_EACH(address, &tracer->tables) {
        if (target.kind == VALUE_ENTRY && *address == (uint64_t)target.number)
            return true;
    }
    return false;
}

static void follow_indirect_jump(struct tracer *tracer, const struct instruction *instruction,
                                 uint64_t next, const struct frame *frame, struct outcome *outcome)
{
    struct value target = frame_value(frame, instruction->via);
    struct unwind_rule bare = frame_bare_rule(0);
    bool has_return_address = target.kind == VALUE_CALLERS && target.number == SAVED_RETURN_ADDRESS;

    if (has_return_address || instruction->flow == FLOW_RETURN) {
        if (has_return_address && frame_is_level(frame, 0))
            outcome->is_anchored = true;
        else if (frame_value(frame, ARCH_SP_REGISTER).kind == VALUE_STACK)
            outcome->is_refuted = true;
    } else if (callee_is_import(tracer->reader->region, target) && frame_agrees(frame, &bare) &&
               frame_is_bare(frame)) {
        outcome->is_anchored = true; /* a tail call through the GOT */
    } else if (!target.origin && has_tried_table(tracer, target)) {
        outcome->has_joined = true; /* as each case of a threaded interpreter does */
    } else {
        add_edge(tracer, EDGE_INDIRECT, next, target, frame);
    }
}

/* A large frame is touched page by page, in a loop that lowers the stack pointer until it equals
 * another register. Returns that register if such a loop starts at `start`, and the loop's end. */
static int probe_loop_limit(struct tracer *tracer, uint64_t start, const struct frame *frame,
                            uint64_t *end)
{
    int limit = NO_REGISTER;

    *end = start;
    for (int count = 0; count < PROBE_LOOP_MAX_INSTRUCTIONS; count++) {
        struct instruction instruction = code_reader_decode(tracer->reader, *end);
        const struct action *action = &instruction.actions[0];
        bool loops = *end + (uint64_t)(int64_t)instruction.distance == start;

        *end += instruction.len;
        if (instruction.action_count && action->kind == ACTION_COMPARE &&
            action->reg == ARCH_SP_REGISTER && action->base != NO_REGISTER &&
            frame_value(frame, action->base).kind == VALUE_STACK)
            limit = (uint8_t)action->base;
        if (instruction.flow != FLOW_ON)
            return instruction.flow == FLOW_BRANCH && loops ? limit : NO_REGISTER;
    }
    return NO_REGISTER;
}

/* Makes such a loop one instruction, which copies the limit. Returns the rule that holds in it. */
static struct unwind_rule fold_probe_loop(struct tracer *tracer, uint64_t address,
                                          const struct frame *frame,
                                          struct instruction *instruction)
{
    const struct action *action = &instruction->actions[0];
    struct unwind_rule rule = frame->rule;
    uint64_t end;

    if (instruction->action_count != 1 || action->kind != ACTION_COPY ||
        action->reg != ARCH_SP_REGISTER || action->number > -ARCH_PAGE_BYTES)
        return rule;

    int limit = probe_loop_limit(tracer, address, frame, &end);

    if (limit == NO_REGISTER)
        return rule;
    instruction->len = (uint8_t)(end - address);
    instruction->actions[0].base = (int8_t)limit;
    instruction->actions[0].number = 0;
    if (rule.base == ARCH_SP_REGISTER) {
        rule.base = (uint8_t)limit;
        rule.cfa_offset = (int32_t)-frame_value(frame, limit).number;
    }
    return rule;
}

/* Follows one path until it ends or meets another. `first` is the trial's first step. */
static void follow_path(struct tracer *tracer, uint64_t address, struct frame *frame, size_t first,
                        struct outcome *outcome)
{
    while (frame->rule.kind != RULE_UNKNOWN && !meets_known_code(tracer, address, frame, outcome)) {
        uint16_t bucket;
        const struct step *met = find_step(tracer, address, &bucket);

        if (met) {
            outcome->is_refuted |= !frame_agrees(frame, &met->rule);
            outcome->has_joined |= met < tracer->steps.items + first;
            return;
        }
        if (tracer->steps.len == TRACE_MAX_STEPS || !code_reader_has(tracer->reader, address))
            return;

        struct instruction instruction = code_reader_decode(tracer->reader, address);
        struct unwind_rule rule = fold_probe_loop(tracer, address, frame, &instruction);
        uint64_t next = address + instruction.len;

        VEC_PUSH(&tracer->steps, (struct step){address, rule, bucket, instruction.len});
        tracer->buckets[bucket] = (uint16_t)tracer->steps.len;
        if (instruction.flow == FLOW_INVALID || !frame_apply(frame, &instruction, address)) {
            outcome->is_refuted = true;
            return;
        }
        note_signs_of_entry(tracer, &instruction, frame, outcome);
        if (instruction.flow == FLOW_TRAP)
            return;
        if (instruction.flow >= FLOW_CALL) {
            struct value target = callee_of(frame, &instruction, address);

            if (instruction.flow == FLOW_CALL)
                return follow_call(tracer, next, target, frame, outcome);
            if (instruction.via != NO_REGISTER)
                return follow_indirect_jump(tracer, &instruction, next, frame, outcome);
            add_jump(tracer, address, target, frame);
            if (instruction.flow == FLOW_JUMP)
                return;
        }
        address = next;
    }
    if (frame->rule.kind == RULE_UNKNOWN)
        add_edge(tracer, EDGE_LOST, address, (struct value){0}, frame);
}

struct trial {
    size_t first_step;
    size_t first_edge;
    struct outcome outcome;
};

static struct trial try_from(struct tracer *tracer, uint64_t address, struct frame frame)
{
    struct trial trial = {.first_step = tracer->steps.len, .first_edge = tracer->trials.len};

    tracer->sure.len = 0;
    follow_path(tracer, address, &frame, trial.first_step, &trial.outcome);
    while (tracer->sure.len && !trial.outcome.is_refuted) {
        const struct edge *edge = &tracer->sure.items[--tracer->sure.len];

        frame = edge->frame;
        follow_path(tracer, edge->address, &frame, trial.first_step, &trial.outcome);
    }
    return trial;
}

static void undo(struct tracer *tracer, const struct trial *trial)
{
    tracer->steps.len = trial->first_step;
    tracer->trials.len = trial->first_edge;
}

/* Keeps or undoes a trial. Only over an edge that is sure does its anchor prove what led to it. */
static bool settle(struct tracer *tracer, const struct trial *trial, bool is_sure)
{
    const struct outcome *outcome = &trial->outcome;
    bool stands_alone = outcome->is_anchored || outcome->has_joined;

    if (outcome->is_refuted ||
        !(is_sure || (stands_alone && (tracer->is_proven || tracer->is_likely)))) {
        tracer->is_doubted |= is_sure;
        undo(tracer, trial);
        return false;
    }
    tracer->is_proven |= is_sure && outcome->is_anchored;
    return true;
}

static void try_return(struct tracer *tracer, const struct edge *edge)
{
    struct trial trial = try_from(tracer, edge->address, edge->frame);
    const struct outcome *outcome = &trial.outcome;

    if (tracer->is_proven && (outcome->is_refuted || outcome->is_anchored || outcome->has_joined))
        return (void)settle(tracer, &trial, false);

    enum return_odds odds = callees_judge(&tracer->callees, edge->target);
    bool was_private = !frame_may_call_c(&edge->frame) && !tracer->reader->region->is_go;
    bool is_loose = !outcome->is_anchored && !outcome->has_joined;

    /* A call may be declared not to return although its callee could. Running into the next
     * function changes the stack's alignment, or meets no call, and padding may come first. */
    if (is_loose && (was_private ? outcome->has_ordinary_call : outcome->has_private_call))
        odds = NEVER_RETURNS;
    if (odds == LIKELY_RETURNS &&
        (outcome->is_refuted ||
         (is_loose && (!(outcome->has_ordinary_call || outcome->has_private_call) ||
                       code_reader_decode(tracer->reader, edge->address).flow == FLOW_NOP))))
        odds = NEVER_RETURNS;
    /* A cold block that was taken for an entry seems to make a private call too. */
    if (odds == LIKELY_RETURNS && was_private && !tracer->is_proven)
        odds = NEVER_RETURNS;
    settle(tracer, &trial, odds != NEVER_RETURNS);
}

static bool read_entry(struct tracer *tracer, struct value table, size_t index, uint64_t *target)
{
    const struct elf_file *file = tracer->reader->region->segment.file;
    size_t bytes = (size_t)abs(table.entry_bytes);
    struct elf_range range = elf_file_range_at(file, (uint64_t)table.number + index * bytes);
    unsigned spare_bits = (unsigned)(sizeof(*target) - bytes) * 8;
    uint64_t entry = 0;

    if (!code_reader_spend(tracer->reader) || range.size_bytes < bytes ||
        elf_file_read(file, range.offset, &entry, bytes) != bytes)
        return false;
    if (table.entry_bytes < 0)
        entry = (uint64_t)((int64_t)(entry << spare_bits) >> spare_bits);
    *target = table.origin + entry * (uint64_t)(int64_t)table.scale;
    return code_reader_has(tracer->reader, *target);
}

/* Nothing here says how long a table is, or which of its first entries are used. Other bytes would
 * give offsets into the middle of instructions, so a table of offsets serves only as a proof, by
 * two neighbouring entries. The sweep finds its cases. */
static void try_table(struct tracer *tracer, const struct edge *edge)
{
    bool has_offsets = edge->target.origin;
    size_t run = 0;

    if (has_tried_table(tracer, edge->target))
        return;
    VEC_PUSH(&tracer->tables, (uint64_t)edge->target.number);
    for (size_t i = 0; i < (has_offsets ? TABLE_MAX_PROBES : TABLE_MAX_ENTRIES); i++) {
        uint64_t target;

        if (has_offsets && tracer->is_proven)
            return;
        if (!read_entry(tracer, edge->target, i, &target)) {
            if (!has_offsets)
                return;
            run = 0;
            continue;
        }

        struct trial trial = try_from(tracer, target, edge->frame);

        run = trial.outcome.is_anchored && !trial.outcome.is_refuted ? run + 1 : 0;
        tracer->is_proven |= run > 1;
        if (has_offsets)
            undo(tracer, &trial);
        else if (!settle(tracer, &trial, false) && trial.outcome.is_refuted)
            return;
    }
}

static void try_indirect_jump(struct tracer *tracer, const struct edge *edge)
{
    bool is_known = edge->target.kind == VALUE_NUMBER;

    if (edge->target.kind == VALUE_ENTRY)
        try_table(tracer, edge);
    if (tracer->is_proven && !is_known)
        return;

    /* One of the targets mostly comes next. That is no proof where the next function would do. */
    struct trial trial =
        try_from(tracer, is_known ? (uint64_t)edge->target.number : edge->address, edge->frame);

    settle(tracer, &trial,
           trial.outcome.is_anchored && !trial.outcome.is_refuted &&
               (is_known || (edge->frame.has_grown && !frame_is_bare(&edge->frame))));
}

/* Code off the canvas gets no rules. It may give a proof, or lead back into the same function. */
static bool is_worth_trying(const struct tracer *tracer, const struct edge *edge)
{
    const struct machine_code *region = tracer->reader->region;

    return !tracer->is_proven || is_on_canvas(tracer, edge->address) ||
           (edge->address - region->address + CHUNK_BYTES < region->code.len + 2 * CHUNK_BYTES &&
            !frame_is_bare(&edge->frame));
}

static void try_edge(struct tracer *tracer, struct edge edge)
{
    if (edge.kind == EDGE_RETURN) {
        try_return(tracer, &edge);
    } else if (edge.kind == EDGE_INDIRECT) {
        try_indirect_jump(tracer, &edge);
    } else if (edge.kind == EDGE_FAR) {
        struct trial trial = try_from(tracer, edge.address, edge.frame);

        settle(tracer, &trial, true);
    }
}

/* Neighbouring instructions mostly share a rule, and are painted together. */
static void paint(const struct tracer *tracer)
{
    if (!tracer->steps.len)
        return;

    const struct machine_code *region = tracer->reader->region;
    const struct step *end = tracer->steps.items + tracer->steps.len;

    for (const struct step *first = tracer->steps.items, *step; first < end; first = step) {
        uint64_t to = first->address + first->len;

        for (step = first + 1; step < end && step->address == to &&
                               !memcmp(&step->rule, &first->rule, sizeof(step->rule));
             step++)
            to += step->len;
        if (to > region->address)
            region_fill(region, MAX(first->address, region->address) - region->address,
                        to - region->address, first->rule);
    }
}

static bool saves_alike(const struct unwind_rule *a, const struct unwind_rule *b)
{
    return a->kind == b->kind && a->base == b->base &&
           !memcmp(a->saved, b->saved, sizeof(a->saved));
}

/* Of two frames at calls that differ only a little in depth, the deeper has arguments in it. */
static void add_body(struct findings *findings, size_t first, const struct edge *edge)
{
    struct body added = {edge->address, edge->kind == EDGE_INDIRECT, edge->frame};

    for (size_t i = first; i < findings->bodies.len; i++) {
        struct body *body = &findings->bodies.items[i];
        int64_t deeper = (int64_t)added.frame.rule.cfa_offset - body->frame.rule.cfa_offset;

        if (body->is_at_jump != added.is_at_jump ||
            !saves_alike(&body->frame.rule, &added.frame.rule) ||
            llabs(deeper) > (added.is_at_jump ? 0 : ARGUMENTS_MAX_BYTES))
            continue;
        if (deeper < 0)
            body->frame = added.frame;
        body->address = MIN(body->address, added.address);
        return;
    }
    if (findings->bodies.len < MIN(first + TRACE_MAX_BODIES, FINDINGS_MAX_BODIES))
        VEC_PUSH(&findings->bodies, added);
}

static void report(const struct tracer *tracer, uint64_t start, struct findings *findings)
{
    size_t first = findings->bodies.len;

    VEC_FOR_EACH(edge, &tracer->trials) {
        uint64_t target = (uint64_t)edge->target.number;

        if (edge->kind == EDGE_RETURN && edge->target.kind == VALUE_NUMBER &&
            is_on_canvas(tracer, target))
            VEC_PUSH(&findings->callees, target);
        if (edge->kind == EDGE_LOST && findings->dead_ends.len < FINDINGS_MAX_BODIES)
            VEC_PUSH(&findings->dead_ends, edge->address);
        /* A function's cold part may lie far before it. */
        if (is_on_canvas(tracer, edge->address) && !frame_is_bare(&edge->frame) &&
            edge->frame.rule.kind != RULE_UNKNOWN &&
            (edge->kind == EDGE_INDIRECT || edge->address > start))
            add_body(findings, first, edge);
    }
}

bool tracer_trace(struct tracer *tracer, uint64_t start, struct frame frame, enum start_kind kind,
                  struct findings *findings)
{
    tracer->steps.len = tracer->trials.len = tracer->tables.len = 0;
    frame_generalize(&frame);

    struct trial whole = try_from(tracer, start, frame);

    if (whole.outcome.is_refuted)
        return false;
    tracer->is_proven = kind == START_KNOWN || whole.outcome.is_anchored;
    tracer->is_likely = kind == START_GUESSED
                            ? whole.outcome.looks_like_entry
                            : kind == START_AT_HANDLER && whole.outcome.has_ordinary_call;
    tracer->is_doubted = false;
    for (size_t i = 0; i < tracer->trials.len; i++) {
        if (!tracer->is_proven &&
            (tracer->is_doubted ||
             (kind != START_CUT_OFF && !tracer->is_likely && tracer->steps.len > GUESS_MAX_STEPS)))
            break;
        if (is_worth_trying(tracer, &tracer->trials.items[i]))
            try_edge(tracer, tracer->trials.items[i]);
    }
    if (!tracer->is_proven && (!tracer->is_likely || tracer->is_doubted))
        return false;
    paint(tracer);
    report(tracer, start, findings);
    return true;
}

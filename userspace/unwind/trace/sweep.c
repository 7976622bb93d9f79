/* Nothing says where a function begins. So wherever the code before does not run on, a trace is
 * tried with the frame of an entry, and then with those of the function around it. */
#include "unwind/trace/sweep.h"

#include <string.h>
#include <sys/param.h>

#include "unwind/trace/epilogue.h"
#include "unwind/trace/tracer.h"

#define INT3 0xcc
#define EPILOGUE_MAX_BYTES 48
#define CUT_OFF_MAX_TRIES 4
#define JUMP_AFTER_MAX_BYTES 4096
#define OUT_OF_STEP_MAX_BYTES 256

struct sweep {
    const struct machine_code *region;
    struct code_reader *reader;
    struct tracer *tracer;
    unsigned cut_off_tries; /* that are left for the function which the region begins in */
    struct findings findings;
};

static bool is_in_gap(const struct machine_code *region, size_t position)
{
    return position < region->code.len && !region_has_rule(region, position);
}

/* Where an exception enters a function, its object goes to a register that calls leave alone. */
static bool is_landing_pad(const struct machine_code *region, size_t position)
{
    struct instruction first = instruction_decode(region->code, position);

    if (first.flow == FLOW_ON && !first.action_count && !first.written) /* endbr64, bti */
        first = instruction_decode(region->code, position + first.len);
    return first.action_count == 1 && first.actions[0].kind == ACTION_COPY &&
           first.actions[0].base == ARCH_RESULT_REGISTER && !first.actions[0].number &&
           ARCH_CALLEE_KEEPS_REGISTERS >> first.actions[0].reg & 1;
}

/* The rule of the code that ends at `position`, or of that before its epilogue. */
static struct unwind_rule body_rule_before(const struct machine_code *region, size_t position)
{
    struct unwind_rule body = region_rule(region, position - 1);

    for (size_t back = 2; back < EPILOGUE_MAX_BYTES && body.base == ARCH_SP_REGISTER; back++) {
        struct unwind_rule earlier = region_rule(region, position - back);

        if (earlier.kind != RULE_OFFSET ||
            (earlier.base == ARCH_SP_REGISTER && earlier.cfa_offset < body.cfa_offset))
            break;
        body = earlier;
    }
    return body;
}

static bool trace(struct sweep *sweep, uint64_t start, struct frame frame, enum start_kind kind)
{
    return tracer_trace(sweep->tracer, start, frame, kind, &sweep->findings);
}

static bool trace_cut_off(struct sweep *sweep, uint64_t start)
{
    struct frame frame;

    if (!sweep->cut_off_tries)
        return false;
    sweep->cut_off_tries--;
    return epilogue_guess_frame(sweep->reader, start, &frame) &&
           trace(sweep, start, frame, START_CUT_OFF);
}

enum neighbour {
    JUMP_BEFORE,
    CALL_BEFORE,
    JUMP_AFTER,
    NEIGHBOUR_COUNT
};

/* Gives the numbers of the nearest bodies, or SIZE_MAX. */
static void find_neighbours(const struct findings *findings, uint64_t address,
                            size_t out[NEIGHBOUR_COUNT])
{
    uint64_t distances[NEIGHBOUR_COUNT];

    for (size_t i = 0; i < NEIGHBOUR_COUNT; i++) {
        distances[i] = i == JUMP_AFTER ? JUMP_AFTER_MAX_BYTES : UINT64_MAX;
        out[i] = SIZE_MAX;
    }
    VEC_FOR_EACH(body, &findings->bodies) {
        bool is_after = body->address > address;
        uint64_t distance = is_after ? body->address - address : address - body->address;
        enum neighbour kind = is_after ? JUMP_AFTER : body->is_at_jump ? JUMP_BEFORE : CALL_BEFORE;

        if ((body->is_at_jump || !is_after) && distance < distances[kind]) {
            distances[kind] = distance;
            out[kind] = (size_t)(body - findings->bodies.items);
        }
    }
}

static bool trace_in_body(struct sweep *sweep, uint64_t start)
{
    size_t position = start - sweep->region->address;
    struct unwind_rule before = body_rule_before(sweep->region, position);
    size_t neighbours[NEIGHBOUR_COUNT];

    find_neighbours(&sweep->findings, start, neighbours);
    for (size_t i = 0; i < NEIGHBOUR_COUNT; i++) {
        if (neighbours[i] == SIZE_MAX)
            continue;

        struct frame frame = sweep->findings.bodies.items[neighbours[i]].frame;
        bool is_handler = i == CALL_BEFORE && !memcmp(&before, &frame.rule, sizeof(before)) &&
                          is_landing_pad(sweep->region, position);

        if (trace(sweep, start, frame, is_handler ? START_AT_HANDLER : START_IN_BODY))
            return true;
    }
    return false;
}

static void trace_block(struct sweep *sweep, uint64_t start)
{
    VEC_FOR_EACH(dead_end, &sweep->findings.dead_ends) {
        if (*dead_end == start)
            return;
    }
    if (trace(sweep, start, frame_at_entry(), START_GUESSED))
        sweep->cut_off_tries = 0;
    else if (!trace_in_body(sweep, start))
        trace_cut_off(sweep, start);
}

static size_t skip_padding(const struct machine_code *region, size_t position)
{
    while (is_in_gap(region, position)) {
        struct instruction instruction = instruction_decode(region->code, position);
        uint8_t first = region->code.data[position];

        /* Linkers fill with zeros or int3. */
        if ((!first || first == INT3) &&
            (ARCH_INSTRUCTION_ALIGNMENT == 1 || instruction.flow == FLOW_TRAP))
            instruction = (struct instruction){.len = ARCH_INSTRUCTION_ALIGNMENT, .flow = FLOW_NOP};
        if (instruction.flow != FLOW_NOP || region_has_rule(region, position + instruction.len - 1))
            break;
        position += instruction.len;
    }
    return position;
}

/* Moves past the first instruction that may not run on, or up to one that has a rule. */
static size_t skip_block(const struct machine_code *region, size_t position)
{
    for (enum flow flow = FLOW_ON;
         is_in_gap(region, position) && flow < FLOW_JUMP && flow != FLOW_CALL;) {
        struct instruction instruction = instruction_decode(region->code, position);

        position += instruction.len;
        flow = instruction.flow;
    }
    return position;
}

/* glibc's ENTRY pads with nops that the function before may run through, as __memcpy_chk does. So
 * padding takes the rule of the code after it, which also saves two rows a function. */
static void fill_padding(const struct machine_code *region, size_t from, size_t to)
{
    struct unwind_rule rule = region_rule(region, to);

    if (from < to && rule.kind == RULE_OFFSET)
        region_fill(region, from, to, rule);
}

static size_t aligned(const struct machine_code *region, size_t position)
{
    return position + -(region->address + position) % ARCH_INSTRUCTION_ALIGNMENT;
}

static void sweep_from(struct sweep *sweep, size_t position)
{
    const struct machine_code *region = sweep->region;

    while (position < region->code.len && region->canvas->steps_left) {
        size_t from = aligned(region, region_skip_rules(region, position));
        size_t start = skip_padding(region, from);

        if (is_in_gap(region, start))
            trace_block(sweep, region->address + start);
        fill_padding(region, from, start);
        position = MAX(skip_block(region, start), from + !is_in_gap(region, from));
    }
}

/* A region may begin inside an instruction, but decoding falls into step after a few. */
static size_t enter_region(struct sweep *sweep)
{
    const struct machine_code *region = sweep->region;
    size_t position = aligned(region, 0);

    sweep->cut_off_tries = CUT_OFF_MAX_TRIES;
    while (position < OUT_OF_STEP_MAX_BYTES && is_in_gap(region, position))
        position += instruction_decode(region->code, position).len;

    size_t end = skip_block(region, position);

    if (end > CANVAS_MARGIN_BYTES)
        trace_cut_off(sweep, region->address + position);
    return end;
}

/* A callee is an entry for certain, even if nothing in it shows that. */
static void trace_entries(struct sweep *sweep)
{
    struct u64_list *callees = &sweep->findings.callees;

    while (callees->len) {
        uint64_t start = callees->items[--callees->len];

        if (is_in_gap(sweep->region, start - sweep->region->address))
            trace(sweep, start, frame_at_entry(), START_KNOWN);
    }
}

void sweep_gaps(const struct machine_code *region, const struct u64_list *entries)
{
    AUTO(code_reader_close)
    struct code_reader reader = code_reader_open(region, &region->canvas->steps_left);
    struct sweep sweep = {region, &reader, .tracer = tracer_new(&reader)};

    VEC_FOR_EACH(entry, entries)
        trace(&sweep, *entry, frame_at_entry(), START_KNOWN);
    for (size_t i = 0; i < region->section_count; i++) {
        if (is_in_gap(region, region->section_addresses[i] - region->address))
            trace_block(&sweep, region->section_addresses[i]);
    }
    sweep_from(&sweep, region->starts_segment ? 0 : enter_region(&sweep));
    trace_entries(&sweep);
    VEC_FREE(&sweep.findings.callees);
    VEC_FREE(&sweep.findings.dead_ends);
    VEC_FREE(&sweep.findings.bodies);
    tracer_free(sweep.tracer);
}

bool sweep_belies_rule(const struct machine_code *region, uint64_t start, uint64_t end,
                       const struct unwind_rule *rule)
{
    size_t steps = SWEEP_CHECKED_MAX_BYTES;
    AUTO(code_reader_close) struct code_reader reader = code_reader_open(region, &steps);
    struct unwind_rule bare = frame_bare_rule(0);

    if (memcmp(rule, &bare, sizeof(bare)) != 0)
        return false;
    for (uint64_t at = start; at < end && at - start < SWEEP_CHECKED_MAX_BYTES;) {
        struct instruction instruction = code_reader_decode(&reader, at);

        if (instruction.flow == FLOW_INVALID)
            break;
        if (instruction.flow != FLOW_RETURN &&
            (instruction_writes(&instruction, ARCH_SP_REGISTER) ||
             (ARCH_HAS_LINK_REGISTER && instruction_writes(&instruction, ARCH_LINK_REGISTER))))
            return true;
        at += instruction.len;
    }
    return false;
}

#include "symbolize/alloc/call_points.h"

#include <stdlib.h>

#include "base/vec.h"
#include "symbolize/alloc/emulation.h"
#include "unwind/trace/instruction.h"

#define MAX_NODES 32768
#define MAX_DEPTH UINT16_MAX
#define UNKNOWN (-1)
#define MAX_SKIPPED_INSTRUCTIONS 12
#define MAX_EPILOGUE_INSTRUCTIONS 40

/* A call may pass each of them on its way, and so many cost as much as one stepped return. */
#define MAX_EARLY_EXITS 4

/* How far the two pointers are below the stack pointer at the function's start, or UNKNOWN. */
struct depths {
    int32_t sp, fp;
};

struct edge {
    struct node *from;
    bool is_taken_branch;
};

/* An instruction at one depth. After a call that never returns, code is reached at a wrong one. */
struct node {
    uint64_t address;
    struct depths depths;
    struct instruction instruction;
    struct emulation emulation;
    VEC(struct edge) edges; /* that lead here */
};

struct graph {
    const struct call_code *code;
    struct u64_map *points;
    struct u64_map by_place;
    VEC(struct node *) nodes; /* the first is the function's start */
    bool has_exits;
    bool has_result;
    bool has_unseen_edges;
};

struct early_exit {
    struct edge edge;
    int reg; /* the result is this register plus the addend */
    int64_t addend;
};

struct early_exits {
    struct early_exit items[MAX_EARLY_EXITS];
    size_t len;
};

static void graph_free(struct graph *graph)
{
    VEC_FOR_EACH(node, &graph->nodes) {
        VEC_FREE(&(*node)->edges);
        free(*node);
    }
    VEC_FREE(&graph->nodes);
    u64_map_free(&graph->by_place);
}

static struct alloc_point *point_at(const struct graph *graph, const struct node *node)
{
    struct alloc_point *point = u64_map_get(graph->points, node->address);

    if (!point) {
        point = xcalloc(1, sizeof(*point));
        point->condition = node->emulation.condition;
        u64_map_put(graph->points, node->address, point);
    }
    return point;
}

static void add_exit(const struct graph *graph, enum alloc_exit_kind kind, struct early_exit exit)
{
    const struct node *node = exit.edge.from;
    struct alloc_exit *slot = &point_at(graph, node)->exits[exit.edge.is_taken_branch];

    if (slot->kind == ALLOC_EXIT_NONE || slot->result == ALLOC_NO_REGISTER) {
        *slot = (struct alloc_exit){(uint8_t)kind,
                                    exit.reg == NO_REGISTER ? ALLOC_NO_REGISTER : (uint8_t)exit.reg,
                                    (uint16_t)node->depths.sp, (int32_t)exit.addend};
    }
}

static struct node *node_at(struct graph *graph, uint64_t address, struct depths depths)
{
    uint64_t place = address << 17 ^ (uint64_t)(depths.sp + 1);
    struct node *node = u64_map_get(&graph->by_place, place);
    uint8_t bytes[INSTRUCTION_MAX_BYTES];

    if (node)
        return node;

    size_t len = graph->code->read(graph->code->context, address, bytes, sizeof(bytes));

    /* Zeros pad code, and decoding them as instructions would lose step with what follows. */
    if (!len || (len >= 2 && ARCH_INSTRUCTION_ALIGNMENT == 1 && !bytes[0] && !bytes[1]))
        return NULL;
    if (graph->nodes.len == MAX_NODES) {
        graph->has_unseen_edges = true;
        return NULL;
    }

    struct instruction instruction = instruction_decode((struct span){bytes, len}, 0);

    if (instruction.len > len)
        return NULL;
    node = xcalloc(1, sizeof(*node));
    *node = (struct node){address, depths, instruction,
                          .emulation = emulation_of((struct span){bytes, instruction.len})};
    u64_map_put(&graph->by_place, place, node);
    VEC_PUSH(&graph->nodes, node);
    return node;
}

static int32_t *depth_of(struct depths *depths, int reg)
{
    return reg == ARCH_SP_REGISTER ? &depths->sp : reg == ARCH_FP_REGISTER ? &depths->fp : NULL;
}

static struct depths depths_after(const struct node *node)
{
    const struct instruction *instruction = &node->instruction;
    struct depths depths = node->depths;

    for (size_t i = 0; i < instruction->action_count; i++) {
        const struct action *action = &instruction->actions[i];
        int32_t *to = depth_of(&depths, action->reg), *from = depth_of(&depths, action->base);
        bool is_known = action->kind == ACTION_COPY && from && *from != UNKNOWN;
        int64_t depth = is_known ? (int64_t)*from - action->number : UNKNOWN;

        if (to && action_writes(action))
            *to = depth >= 0 && depth <= MAX_DEPTH ? (int32_t)depth : UNKNOWN;
    }
    if (instruction->written >> ARCH_SP_REGISTER & 1)
        depths.sp = UNKNOWN;
    if (instruction->written >> ARCH_FP_REGISTER & 1)
        depths.fp = UNKNOWN;
    return depths;
}

static void add_edge(struct graph *graph, struct edge edge, uint64_t address)
{
    struct depths depths = depths_after(edge.from);
    struct node *to =
        depths.sp == UNKNOWN && depths.fp == UNKNOWN ? NULL : node_at(graph, address, depths);

    if (to)
        VEC_PUSH(&to->edges, edge);
}

static void follow_jump(struct graph *graph, struct node *node)
{
    const struct instruction *instruction = &node->instruction;
    struct edge edge = {node, instruction->flow == FLOW_BRANCH};
    bool is_direct = instruction->via == NO_REGISTER;
    bool is_by_slot =
        !is_direct && instruction->action_count && instruction->actions[0].kind == ACTION_ADDRESS;
    int32_t distance = is_by_slot ? instruction->actions[0].number : instruction->distance;
    uint64_t target = node->address + (uint64_t)(int64_t)distance;
    enum tail_target tail = is_direct ? TAIL_IS_CODE : TAIL_IS_IMPORT;

    if (!node->depths.sp && (is_direct || is_by_slot))
        tail = graph->code->judge_tail(graph->code->context, &target, is_by_slot);
    if (tail == TAIL_RETURNS_FIRST_ARGUMENT && graph->has_exits &&
        (!edge.is_taken_branch || node->emulation.condition != ALLOC_NO_CONDITION))
        add_exit(graph, ALLOC_EXIT_EARLY,
                 (struct early_exit){edge, (int)arch_argument_register(0), 0});
    else if (tail == TAIL_IS_CODE)
        add_edge(graph, edge, target);
    else if (!is_direct && node->depths.sp)
        graph->has_unseen_edges = true; /* a switch, whose cases may join any path */
}

static bool ends_function(const struct call_code *code, uint64_t address)
{
    size_t i = u64_list_lower_bound(&code->function_ends, address);

    return i < code->function_ends.len && code->function_ends.items[i] == address;
}

static void explore(struct graph *graph)
{
    for (size_t i = 0; i < graph->nodes.len; i++) {
        struct node *node = graph->nodes.items[i];
        enum flow flow = node->instruction.flow;
        uint64_t next = node->address + node->instruction.len;

        if (flow == FLOW_BRANCH || flow == FLOW_JUMP)
            follow_jump(graph, node);
        if (flow < FLOW_JUMP && !ends_function(graph->code, next))
            add_edge(graph, (struct edge){node, false}, next);
    }
}

/* Restates the result in terms of the registers before `instruction`. */
static bool step_back(const struct instruction *instruction, struct early_exit *exit)
{
    if (instruction->flow == FLOW_CALL)
        return false;
    if (exit->reg == NO_REGISTER)
        return true;
    if (instruction->written >> exit->reg & 1)
        return false;
    for (size_t i = instruction->action_count; i--;) {
        const struct action *action = &instruction->actions[i];

        if (action->reg != exit->reg || !action_writes(action))
            continue;
        if (action->kind != ACTION_COPY || action->base == NO_REGISTER)
            return false;
        exit->reg = (int)action->base;
        exit->addend += action->number;
    }
    return exit->reg < ARCH_REGISTER_COUNT && exit->addend == (int32_t)exit->addend;
}

/* Whether every way to `node` passes an emulated jump, after which the result is certain. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool find_early_exits(const struct graph *graph, const struct node *node,
                             struct early_exit exit, int steps_left, struct early_exits *out)
{
    if (node == graph->nodes.items[0] || !steps_left)
        return false;
    VEC_FOR_EACH(edge, &node->edges) {
        const struct node *from = edge->from;
        enum flow flow = from->instruction.flow;
        struct early_exit before = {*edge, exit.reg, exit.addend};

        if (flow != FLOW_BRANCH && flow != FLOW_JUMP) {
            if (!step_back(&from->instruction, &before) ||
                !find_early_exits(graph, from, before, steps_left - 1, out))
                return false;
            continue;
        }
        if (!from->emulation.is_emulated || from->depths.sp == UNKNOWN ||
            (flow == FLOW_BRANCH && from->emulation.condition == ALLOC_NO_CONDITION) ||
            out->len == MAX_EARLY_EXITS)
            return false;
        out->items[out->len++] = before;
    }
    return true;
}

static void add_return(const struct graph *graph, struct node *node, bool may_be_early)
{
    struct early_exit exit = {
        {node, false}, graph->has_result ? ARCH_RESULT_REGISTER : NO_REGISTER, 0};
    struct early_exits early = {0};

    if (may_be_early && !node->emulation.is_emulated && !graph->has_unseen_edges &&
        find_early_exits(graph, node, exit, MAX_EPILOGUE_INSTRUCTIONS, &early)) {
        for (size_t i = 0; i < early.len; i++)
            add_exit(graph, ALLOC_EXIT_EARLY, early.items[i]);
        return;
    }
    exit.reg = ARCH_RESULT_REGISTER;
    add_exit(graph, ALLOC_EXIT_RETURN, exit);
}

/* The registers that an entry reads: its arguments, and those that a walk of the stack needs. */
static uint32_t needed_registers(const struct alloc_entry *entry)
{
    uint32_t needed = 0;
    uint8_t arguments[] = {entry->pointer, entry->size, entry->count};

    for (size_t i = 0; i < ARRAY_LEN(arguments); i++)
        needed |= arguments[i] == ALLOC_NO_REGISTER ? 0 : 1u << arguments[i];
    for (uint32_t i = 0; (entry->call == API_MAP || entry->call == API_REMAP) && i < 4; i++)
        needed |= 1u << arch_argument_register(i);
    if (entry->has_exits)
        needed |= ARCH_CALLEE_KEEPS_REGISTERS | (uint32_t)ARCH_HAS_LINK_REGISTER
                                                    << ARCH_LINK_REGISTER;
    return needed & ~(1u << ARCH_SP_REGISTER);
}

static bool can_skip(const struct node *node, uint32_t needed)
{
    const struct instruction *instruction = &node->instruction;

    for (int reg = 0; reg < ARCH_REGISTER_COUNT; reg++) {
        if (needed >> reg & 1 && instruction_writes(instruction, reg))
            return false;
    }
    /* A store could hand a freed block to another thread. */
    for (size_t i = 0; i < instruction->action_count; i++) {
        if (instruction->actions[i].kind == ACTION_STORE &&
            instruction->actions[i].base != ARCH_SP_REGISTER)
            return false;
    }
    return instruction->flow <= FLOW_NOP;
}

/* Nodes are in the order of a breadth-first search, so a straight run comes first. */
static const struct node *choose_entry(const struct graph *graph, uint32_t needed)
{
    for (size_t i = 0; i < graph->nodes.len && i <= MAX_SKIPPED_INSTRUCTIONS; i++) {
        const struct node *node = graph->nodes.items[i];

        if (i && (node->edges.len != 1 || node->depths.sp == UNKNOWN))
            break;
        if (node->emulation.is_emulated)
            return node;
        if (!can_skip(node, needed))
            break;
    }
    return graph->nodes.items[0];
}

void call_points_add(const struct call_code *code, uint64_t start, struct alloc_entry entry,
                     struct u64_map *points)
{
    AUTO(graph_free)
    struct graph graph = {code, points, .has_exits = entry.has_exits,
                          .has_result = entry.call != API_FREE};

    if (!node_at(&graph, start, (struct depths){0, UNKNOWN}))
        return;
    explore(&graph);

    const struct node *first = choose_entry(&graph, needed_registers(&entry));
    struct alloc_point *point = point_at(&graph, first);

    entry.skipped_bytes = (uint8_t)(first->address - start);
    entry.depth = (uint16_t)first->depths.sp;
    if (point->entry.call == API_NONE)
        point->entry = entry;
    VEC_FOR_EACH(node, &graph.nodes) {
        if (entry.has_exits && (*node)->instruction.flow == FLOW_RETURN && !(*node)->depths.sp)
            add_return(&graph, *node, entry.call != API_ALLOCATE_INTO);
    }
}

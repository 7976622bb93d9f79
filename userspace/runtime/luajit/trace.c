/* The structs are those of lj_jit.h and lj_ir.h. */
#include "runtime/luajit/trace.h"

#include <sys/param.h>

#include "base/u64_list.h"

#define MAX_TRACES 16384      /* the process chooses the count, and each takes memory here */
#define TRACE_COUNT_OFFSET 12 /* from the pointer to the traces */
#define MAX_CONSTANTS 4096

/* A trace that goes on in another puts its calls on the Lua stack. Then it only moves the stack
 * pointer and jumps, in so many bytes. */
#define LINK_BYTES 9

#define FIRST_INSTRUCTION 0x8000 /* lower references are to constants */
#define IR_OBJECT 24
#define IR_NUMBER 28
#define IR_LAST_WIDE 29 /* from IR_OBJECT to this, a value follows; but not IR_NULL's */
#define IR_NULL 27

#define SLOT_IS_LINK 0x10000
#define SLOT_NUMBER(entry) ((entry) >> 24)

struct trace {
    uint8_t head[10];
    uint16_t snapshot_count;
    uint8_t unused[20];
    uint64_t instructions;
    uint32_t first_constant;
    uint32_t map_len;
    uint64_t snapshots;
    uint64_t map;
    uint8_t start[20];
    uint32_t code_bytes;
    uint64_t code;
};
ASSERT_SIZE(struct trace, 96);

struct snapshot {
    uint32_t map_index;
    uint16_t first_instruction;
    uint16_t code_offset; /* in units of ARCH_INSTRUCTION_ALIGNMENT */
    uint8_t slot_count, top_slot, entry_count, exit_count;
};

struct constant {
    uint32_t operands;
    uint8_t type, opcode, unused[2];
    uint64_t value;
};

struct reader {
    struct luajit_heap *heap;
    uint64_t global;
    struct trace trace;
};

static bool read_trace(struct reader *reader, struct luajit_trace_code *entry, uint64_t address)
{
    struct trace *trace = &reader->trace;

    entry->code = (struct luajit_code){0};
    if (luajit_heap_object(reader->heap, entry->trace, LUAJIT_TRACE, trace, sizeof(*trace)))
        entry->code = (struct luajit_code){trace->code, trace->code_bytes};
    return luajit_code_holds(&entry->code, address);
}

/* Reads first the trace that used to hold the address, then those that are new, then the rest. */
static bool find_trace(struct reader *reader, const struct luajit_layout *layout,
                       struct luajit_trace_index *index, uint64_t address)
{
    uint64_t traces = luajit_heap_word(reader->heap, reader->global + layout->traces);
    uint32_t count = 0;

    luajit_heap_read(reader->heap, reader->global + layout->traces + TRACE_COUNT_OFFSET, &count,
                     sizeof(count));
    count = MIN(count, MAX_TRACES);
    while (index->by_number.len < count)
        VEC_PUSH(&index->by_number, (struct luajit_trace_code){0});
    for (int pass = 0; pass < 3; pass++) {
        for (uint32_t number = 0; number < count && reader->heap->steps_left; number++) {
            struct luajit_trace_code *entry = &index->by_number.items[number];

            if (pass == 0 && !luajit_code_holds(&entry->code, address))
                continue;

            uint64_t trace = luajit_heap_word(reader->heap, traces + number * sizeof(trace));

            if (pass == 1 && trace == entry->trace)
                continue;
            entry->trace = trace;
            if (read_trace(reader, entry, address))
                return true;
        }
    }
    return false;
}

static bool read_snapshot(struct reader *reader, size_t number, struct snapshot *out)
{
    return luajit_heap_read(reader->heap, reader->trace.snapshots + number * sizeof(*out), out,
                            sizeof(*out));
}

/* Its entries are followed by the address of the next bytecode, above a byte for the base. */
static uint64_t snapshot_pc(struct reader *reader, const struct snapshot *snapshot)
{
    uint64_t index = (uint64_t)snapshot->map_index + snapshot->entry_count;

    return luajit_heap_word(reader->heap, reader->trace.map + index * sizeof(uint32_t)) >> 8;
}

static struct constant constant_at(struct reader *reader, uint32_t reference)
{
    struct constant constant;

    if (reference >= FIRST_INSTRUCTION ||
        !luajit_heap_read(reader->heap, reader->trace.instructions + reference * sizeof(uint64_t),
                          &constant, sizeof(constant)))
        return (struct constant){0};
    return constant;
}

/* The value that a snapshot has for a slot, if that is a constant of this kind; or else 0. */
static uint64_t slot_constant(struct reader *reader, const uint32_t *entries, size_t count,
                              uint32_t slot, uint8_t opcode)
{
    for (size_t i = 0; i < count; i++) {
        if (SLOT_NUMBER(entries[i]) != slot)
            continue;

        struct constant constant = constant_at(reader, (uint16_t)entries[i]);

        return constant.opcode == opcode ? constant.value : 0;
    }
    return 0;
}

/* A Lua function's closure need not be a constant, so it is known by its instruction. */
static bool add_call(struct reader *reader, uint64_t closure_address, uint64_t pc,
                     struct luajit_inlined_calls *out)
{
    struct luajit_closure closure;

    if (out->count == ARRAY_LEN(out->calls))
        return false;

    struct luajit_inlined_call *call = &out->calls[out->count++];

    *call = (struct luajit_inlined_call){0};
    if (luajit_heap_object(reader->heap, closure_address, LUAJIT_CLOSURE, &closure,
                           sizeof(closure)) &&
        closure.id != LUAJIT_ID_LUA) {
        call->c_function =
            luajit_heap_c_frame(reader->heap, reader->global, closure_address, &closure);
        return true;
    }
    call->is_lua = luajit_function_around(reader->heap, pc, &call->function);
    if (call->is_lua && out->count > 1)
        call->position = luajit_function_position(&call->function, pc);
    return call->is_lua;
}

/* Slots 0 and 1 are the function and the link of the call in which the trace began, and the second
 * is listed only after a tail call. */
static bool read_calls(struct reader *reader, const struct snapshot *snapshot,
                       struct luajit_inlined_calls *out, bool *has_replaced_first)
{
    uint32_t entries[UINT8_MAX];
    size_t count = snapshot->entry_count;
    uint64_t pc = snapshot_pc(reader, snapshot);

    out->count = 0;
    *has_replaced_first = false;
    if (!luajit_heap_read(reader->heap, reader->trace.map + snapshot->map_index * sizeof(*entries),
                          entries, count * sizeof(*entries)))
        return false;
    for (size_t i = count; i--;) {
        uint32_t slot = SLOT_NUMBER(entries[i]);

        if (!(entries[i] & SLOT_IS_LINK))
            continue;
        if (slot <= 1) {
            *has_replaced_first = true;
            break;
        }

        uint64_t link = slot_constant(reader, entries, count, slot, IR_NUMBER);

        if ((link & LUAJIT_LINK_BITS) == LUAJIT_LINK_VARARG)
            continue;
        if (!add_call(reader, slot_constant(reader, entries, count, slot - 1, IR_OBJECT), pc, out))
            return false;
        if ((link & LUAJIT_LINK_BITS) == LUAJIT_LINK_CONTINUATION)
            pc = slot_constant(reader, entries, count, slot - 2, IR_NUMBER);
        else
            pc = luajit_link_is_pc(link) ? link : 0;
    }
    return add_call(reader, slot_constant(reader, entries, count, 0, IR_OBJECT), pc, out);
}

static const struct luajit_inlined_call *from_outermost(const struct luajit_inlined_calls *calls,
                                                        size_t depth)
{
    return &calls->calls[calls->count - 1 - depth];
}

static size_t count_shared(const struct luajit_inlined_calls *a,
                           const struct luajit_inlined_calls *b)
{
    size_t depth = 0;

    while (depth < MIN(a->count, b->count)) {
        const struct luajit_inlined_call *one = from_outermost(a, depth);
        const struct luajit_inlined_call *other = from_outermost(b, depth);

        if (one->function.address != other->function.address ||
            one->c_function.object != other->c_function.object ||
            one->c_function.detail != other->c_function.detail)
            break;
        depth++;
        if (one->position != other->position)
            break;
    }
    return depth;
}

/* The prototype of a constant that is a Lua function or a prototype. */
static bool read_constant_function(struct reader *reader, uint64_t object,
                                   struct luajit_function *out)
{
    struct luajit_closure closure;

    if (luajit_heap_object(reader->heap, object, LUAJIT_CLOSURE, &closure,
                           offsetof(struct luajit_closure, c_function)) &&
        closure.id == LUAJIT_ID_LUA)
        object = closure.bytecode - sizeof(out->prototype);
    return luajit_function_read(reader->heap, object, out);
}

/* A function that neither branches nor stores leaves no snapshot, but is among the constants, as
 * are the links to the callers of the functions that do. */
static bool has_unseen_function(struct reader *reader)
{
    AUTO_VEC struct u64_list pcs = {0};
    AUTO_VEC struct u64_list objects = {0};
    struct snapshot snapshot;
    struct luajit_function function;

    if (FIRST_INSTRUCTION - reader->trace.first_constant > MAX_CONSTANTS)
        return true;
    for (size_t i = 0; i < reader->trace.snapshot_count && read_snapshot(reader, i, &snapshot); i++)
        VEC_PUSH(&pcs, snapshot_pc(reader, &snapshot));
    for (uint32_t at = reader->trace.first_constant; at < FIRST_INSTRUCTION; at++) {
        struct constant constant = constant_at(reader, at);
        uint8_t type = constant.type & 0x1f;

        if (constant.opcode == IR_NUMBER)
            VEC_PUSH(&pcs, constant.value);
        if (constant.opcode == IR_OBJECT && (type == LUAJIT_CLOSURE || type == LUAJIT_PROTOTYPE))
            VEC_PUSH(&objects, constant.value);
        at += constant.opcode >= IR_OBJECT && constant.opcode <= IR_LAST_WIDE &&
              constant.opcode != IR_NULL;
    }
    VEC_FOR_EACH(object, &objects) {
        bool is_seen = !read_constant_function(reader, *object, &function);

        for (size_t i = 0; i < pcs.len && !is_seen; i++)
            is_seen = luajit_function_position(&function, pcs.items[i]) != UINT32_MAX;
        if (!is_seen || !luajit_heap_spend(reader->heap, pcs.len / 8))
            return true;
    }
    return !reader->heap->steps_left;
}

/* Finds the snapshots around an offset. After the last there is only the end of the trace. */
static bool find_snapshots(struct reader *reader, uint64_t offset, struct snapshot *before,
                           struct snapshot *after)
{
    if (!reader->trace.snapshot_count || !read_snapshot(reader, 0, after) || after->code_offset)
        return false;
    *before = *after;
    for (size_t i = 1; i < reader->trace.snapshot_count; i++) {
        if (!read_snapshot(reader, i, after) || after->code_offset < before->code_offset)
            return false;
        if (after->code_offset > offset)
            break;
        *before = *after;
    }
    return true;
}

/* Whether the calls go on from the function that was on the Lua stack when the sample was taken. */
static bool begins_in(const struct luajit_inlined_calls *calls, bool has_replaced_first,
                      uint32_t check)
{
    return has_replaced_first ||
           (uint16_t)from_outermost(calls, 0)->function.mark == (uint16_t)check;
}

bool luajit_trace_calls(struct luajit_heap *heap, const struct luajit_layout *layout,
                        struct luajit_trace_index *index, const struct runtime_frame *frame,
                        struct luajit_inlined_calls *out)
{
    struct reader reader = {heap, .global = luajit_trace_global(frame)};
    uint64_t code = luajit_heap_word(heap, frame->detail & -(uint64_t)sizeof(code));
    struct luajit_inlined_calls sides[2];
    struct snapshot snapshots[2];
    bool fits[2];

    if (luajit_trace_mark(code, frame->check) != frame->check ||
        !find_trace(&reader, layout, index, frame->detail))
        return false;

    uint64_t offset = (frame->detail - reader.trace.code) / ARCH_INSTRUCTION_ALIGNMENT;

    if (!find_snapshots(&reader, offset, &snapshots[0], &snapshots[1]))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(sides); i++) {
        bool has_replaced_first;

        if (!read_calls(&reader, &snapshots[i], &sides[i], &has_replaced_first))
            return false;
        fits[i] = begins_in(&sides[i], has_replaced_first, frame->check);
    }
    if (reader.trace.code + reader.trace.code_bytes - frame->detail <= LINK_BYTES &&
        (uint16_t)sides[1].calls[0].function.mark == (uint16_t)frame->check) {
        *out = (struct luajit_inlined_calls){1, .calls = {sides[1].calls[0]}};
        return true;
    }
    if (!fits[0] && !fits[1])
        return false;

    /* Where a trace returns from the call in which it began, only one side fits. */
    bool is_nearer_end = 2 * offset >= snapshots[0].code_offset + (size_t)snapshots[1].code_offset;
    size_t side = fits[0] == fits[1] ? is_nearer_end : fits[1];
    size_t shared = fits[0] == fits[1] ? count_shared(&sides[0], &sides[1]) : 1;
    const struct luajit_inlined_call *innermost = &sides[side].calls[0];

    *out = sides[side];
    out->guess_count = out->count - shared;
    out->may_hide_callees =
        !out->guess_count &&
        ((fits[0] == fits[1] && sides[!side].count > shared) ||
         (innermost->is_lua && luajit_function_calls(heap, &innermost->function) &&
          has_unseen_function(&reader)));
    return true;
}

#include "runtime/v8/code.h"

#include <stdlib.h>
#include <string.h>

#include "base/cursor.h"
#include "runtime/v8/exits.h"

#define PAGE_BYTES 4096
#define CODE_ALIGNMENT 32
#define MAX_CODE_BYTES (1 << 20)
#define WEAK_BIT 2

/* The first member: of an InstructionStream its Code, of a wrapper what it wraps. */
#define FIRST_MEMBER 8
#define DEBUG_INFO_SCRIPT 24

struct inlining {
    uint64_t call_position;
    int32_t literal_index; /* -1 for the outermost function itself */
    uint32_t padding;
};

/* Baseline code, and the data of an interpreter's own entry, each stand in front of the bytecode.
 */
static uint64_t bytecode_behind(const struct v8_heap *heap, uint64_t data)
{
    const struct v8_facts *facts = heap->facts;
    uint32_t type = v8_type(heap, data);

    if (type == facts->code_type)
        type = v8_type(heap, data = v8_field(heap, data, facts->code_data));
    if (type == facts->interpreter_data_type)
        type = v8_type(heap, data = v8_field(heap, data, FIRST_MEMBER));
    return type == facts->bytecode_type ? data : 0;
}

static uint64_t shared_bytecode(const struct v8_heap *heap, uint64_t shared)
{
    return bytecode_behind(heap, v8_field(heap, shared, heap->facts->shared_data));
}

uint64_t v8_shared_script(const struct v8_heap *heap, uint64_t shared)
{
    const struct v8_facts *facts = heap->facts;
    uint64_t script = v8_field(heap, shared, facts->shared_script);
    uint32_t type = v8_type(heap, script);

    if (type == facts->debug_info_type)
        return v8_typed_field(heap, script, DEBUG_INFO_SCRIPT, facts->script_type);
    return type == facts->script_type ? script : 0;
}

/* Past the limit the innermost calls stay, and the frame's own function takes the last place. */
static bool add_call(const struct v8_heap *heap, uint64_t shared, int32_t position,
                     struct v8_calls *out)
{
    if (out->count == RUNTIME_MAX_INLINED)
        out->count--;
    out->calls[out->count++] = (struct v8_call){shared, position, position};
    return v8_type(heap, shared) == heap->facts->shared_type;
}

/* Whether the frame's function is still the one that the walker saw with this evidence. */
static bool is_same(const struct v8_heap *heap, const struct runtime_frame *frame,
                    uint64_t evidence)
{
    const struct v8_facts *facts = heap->facts;
    uint64_t word = v8_field(heap, frame->object, v8_shared_identity(facts));
    uint64_t script =
        facts->functions_have_ids ? 0 : v8_field(heap, frame->object, facts->shared_script);
    uint64_t script_id = v8_field(heap, script, v8_script_id(facts));

    return frame->check ==
           v8_check(evidence, v8_identity(word, facts->functions_have_ids, script_id));
}

static bool interpreted_calls(const struct v8_heap *heap, const struct runtime_frame *frame,
                              struct v8_calls *out)
{
    uint64_t bytecode = shared_bytecode(heap, frame->object);
    int64_t offset = (int64_t)(uint32_t)frame->detail + V8_TAG - heap->facts->bytecode_data;

    return bytecode && is_same(heap, frame, bytecode) &&
           add_call(heap, frame->object, v8_bytecode_position(heap, bytecode, offset), out);
}

/* The Code whose instructions follow the header at `object`, or 0. */
static uint64_t code_of_header(const struct v8_heap *heap, uint64_t object)
{
    const struct v8_facts *facts = heap->facts;
    uint32_t type = v8_type(heap, object);

    if (type == facts->stream_type)
        return v8_typed_field(heap, object, FIRST_MEMBER, facts->code_type);
    return type == facts->code_type ? object : 0;
}

/* Looks back for the header. A function does not lead to all of its code: not to what replaced a
 * running loop, nor to what was given up while a call of it still runs. */
static bool find_code(const struct v8_heap *heap, uint64_t address, struct v8_code *out)
{
    uint64_t header_bytes = heap->facts->stream_header;
    uint64_t words[PAGE_BYTES / sizeof(uint64_t)];
    uint64_t page = 1;

    for (uint64_t back = address % CODE_ALIGNMENT; back < MAX_CODE_BYTES; back += CODE_ALIGNMENT) {
        uint64_t header = address - back - header_bytes;

        if (header - header % PAGE_BYTES != page) {
            page = header - header % PAGE_BYTES;
            if (!target_read(heap->memory, page, words, sizeof(words)))
                return false;
        }
        if (!v8_is_object(words[header % PAGE_BYTES / sizeof(uint64_t)]))
            continue;
        *out =
            (struct v8_code){code_of_header(heap, header + V8_TAG), address - back, .offset = back};
        if (out->object) {
            out->size = target_u32(heap->memory, out->object - V8_TAG + heap->facts->code_size);
            return back < out->size;
        }
    }
    return false;
}

/* Baseline code lists the bytes of its prologue, and then those of each bytecode's instructions. */
static int32_t baseline_position(const struct v8_heap *heap, const struct v8_code *code,
                                 uint64_t bytecode)
{
    const struct v8_facts *facts = heap->facts;
    size_t table_len = 0;
    size_t len = 0;
    AUTO_FREE uint8_t *table =
        v8_read_bytes(heap, v8_field(heap, code->object, facts->code_positions), &table_len);
    AUTO_FREE uint8_t *bytes = v8_read_bytes(heap, bytecode, &len);

    if (!table || !bytes)
        return V8_NO_POSITION;

    struct cursor cursor = cursor_over((struct span){table, table_len});
    uint64_t end = cursor_uleb128(&cursor);
    int64_t offset = V8_ENTRY_OFFSET;

    for (size_t next = 0; end <= code->offset;) {
        end += cursor_uleb128(&cursor);
        if (cursor.failed || next >= len)
            return V8_NO_POSITION;
        offset = (int64_t)next;

        size_t size = v8_bytecode_size(facts, (struct span){bytes + next, len - next});

        if (!size)
            return V8_NO_POSITION;
        next += size;
    }
    return v8_bytecode_position(heap, bytecode, offset);
}

static bool baseline_calls(const struct v8_heap *heap, const struct v8_code *code, uint64_t shared,
                           struct v8_calls *out)
{
    uint64_t bytecode = bytecode_behind(heap, code->object);

    return bytecode && bytecode == shared_bytecode(heap, shared) &&
           add_call(heap, shared, baseline_position(heap, code, bytecode), out);
}

static bool find_inlining(struct span inlinings, uint64_t position, struct inlining *out)
{
    size_t index = (size_t)v8_position_inlining(position);

    if (index >= inlinings.len / sizeof(*out))
        return false;
    memcpy(out, inlinings.data + index * sizeof(*out), sizeof(*out));

    /* A caller was inlined before its callees, so there are no circles. */
    return v8_position_inlining(out->call_position) < (int32_t)index;
}

/* Maglev lays each inlined call out in one piece. So what lies between two places is in the
 * innermost call that holds both. */
static uint64_t position_between(struct span inlinings, const struct v8_neighbours *places)
{
    uint64_t before = places->before.position;
    uint64_t after = places->after.position;

    if (places->is_exact)
        return before;
    while (v8_position_inlining(before) != v8_position_inlining(after)) {
        uint64_t *deeper =
            v8_position_inlining(before) > v8_position_inlining(after) ? &before : &after;
        struct inlining inlining;

        if (!find_inlining(inlinings, *deeper, &inlining))
            return 0;
        *deeper = inlining.call_position;
    }
    return v8_position(V8_NO_POSITION, v8_position_inlining(before));
}

/* Whether a call was inlined into the one with this index, or with -1 into the outermost. */
static bool has_inlined_callee(struct span inlinings, int32_t index)
{
    struct inlining inlining;

    for (size_t at = 0; at + sizeof(inlining) <= inlinings.len; at += sizeof(inlining)) {
        memcpy(&inlining, inlinings.data + at, sizeof(inlining));
        if (v8_position_inlining(inlining.call_position) == index)
            return true;
    }
    return false;
}

/* Maglev peels the first round off a loop, and then gives all of the loop itself the position of
 * its end. So that position stands for the whole loop, unless the instruction in `code` is a call,
 * which has a bytecode. `code` is NULL for a call that was inlined. */
static void doubt_loop_end(const struct v8_heap *heap, const struct v8_code *code,
                           struct v8_call *call)
{
    uint64_t bytecode = shared_bytecode(heap, call->shared);
    struct v8_range offsets;

    if (call->position == V8_NO_POSITION ||
        !v8_bytecode_loop_at(heap, bytecode, call->position, &offsets))
        return;

    int32_t offset = code ? v8_exits_call(heap, code) : -1;

    if (offset >= offsets.first && offset <= offsets.last)
        offsets = (struct v8_range){offset, offset};

    struct v8_range range = v8_bytecode_positions(heap, bytecode, offsets);

    call->position = range.first;
    call->last_position = range.last;
}

static bool optimized_calls(const struct v8_heap *heap, const struct v8_code *code,
                            uint64_t expected, struct v8_calls *out)
{
    const struct v8_facts *facts = heap->facts;
    uint64_t data = v8_field(heap, code->object, facts->code_data);
    uint64_t outermost = v8_element(heap, data, facts->deopt_shared_index);

    if (v8_type(heap, outermost) == facts->shared_wrapper_type)
        outermost = v8_field(heap, outermost, FIRST_MEMBER);
    if (outermost != expected)
        return false;

    size_t len = 0;
    AUTO_FREE uint8_t *bytes =
        v8_read_bytes(heap, v8_element(heap, data, facts->deopt_inlinings_index), &len);

    if (!bytes || len % sizeof(struct inlining))
        return false;

    struct span inlinings = {bytes, len};
    uint64_t literals = v8_element(heap, data, facts->deopt_literals_index);
    bool is_maglev = code->kind == facts->baseline_kind + 1u;
    bool has_table = !is_maglev || !facts->exit_position_mode;
    struct v8_neighbours places =
        has_table ? (struct v8_neighbours){0} : v8_exits_around(heap, code);
    uint64_t position =
        has_table ? v8_find_position(heap, v8_field(heap, code->object, facts->code_positions),
                                     (int64_t)code->offset, code->size)
                  : position_between(inlinings, &places);

    out->may_hide_callees = v8_position_in_script(position) == V8_NO_POSITION &&
                            has_inlined_callee(inlinings, v8_position_inlining(position));
    while (v8_position_inlining(position) >= 0) {
        struct inlining inlining;
        uint64_t shared = outermost;

        if (!find_inlining(inlinings, position, &inlining))
            return false;
        if (inlining.literal_index >= 0)
            shared = v8_element(heap, literals, (uint64_t)inlining.literal_index) & ~WEAK_BIT;
        if (!add_call(heap, shared, v8_position_in_script(position), out))
            return false;
        position = inlining.call_position;
    }
    if (!add_call(heap, outermost, v8_position_in_script(position), out))
        return false;
    for (size_t i = 0; is_maglev && facts->jump_loop && i < out->count; i++)
        doubt_loop_end(heap, i ? NULL : code, &out->calls[i]);
    if (!has_table && !places.is_exact && !out->may_hide_callees) {
        struct v8_call *innermost = &out->calls[0];
        struct v8_range range =
            v8_exits_positions(heap, shared_bytecode(heap, innermost->shared), &places);

        innermost->position = range.first;
        innermost->last_position = range.last;
    }
    return true;
}

static bool has_same_code(const struct v8_heap *heap, const struct runtime_frame *frame)
{
    struct v8_lead lead;

    return (target_read(heap->memory, v8_lead_start(frame->detail), &lead, sizeof(lead)) ||
            target_read(heap->memory, v8_lead_start_in_page(frame->detail), &lead, sizeof(lead))) &&
           is_same(heap, frame, v8_code_mark(&lead));
}

static bool compiled_calls(const struct v8_heap *heap, const struct runtime_frame *frame,
                           struct v8_calls *out)
{
    const struct v8_facts *facts = heap->facts;
    struct v8_code code;

    if (!has_same_code(heap, frame) || !find_code(heap, frame->detail, &code))
        return false;
    out->is_compiled = true;
    code.kind =
        target_u32(heap->memory, code.object - V8_TAG + facts->code_flags) & facts->code_kind_mask;
    if (code.kind == facts->baseline_kind)
        return baseline_calls(heap, &code, frame->object, out);
    return code.kind > facts->baseline_kind && optimized_calls(heap, &code, frame->object, out);
}

bool v8_frame_calls(const struct v8_heap *heap, const struct runtime_frame *frame,
                    struct v8_calls *out)
{
    *out = (struct v8_calls){0};
    switch (frame->kind) {
    case V8_INTERPRETED:
        return interpreted_calls(heap, frame, out);
    case V8_COMPILED:
        return compiled_calls(heap, frame, out);
    case V8_FUNCTION:
        return is_same(heap, frame, 0) && add_call(heap, frame->object, V8_NO_POSITION, out);
    default:
        return false;
    }
}

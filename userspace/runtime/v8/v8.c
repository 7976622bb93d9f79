#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/jit/jit_name.h"
#include "runtime/marks.h"
#include "runtime/v8/code.h"
#include "runtime/v8/lines.h"
#include "runtime/v8/scripts.h"

/* With this many variables or more, a ScopeInfo has one table in place of their names. */
#define MAX_LISTED_LOCALS 75

/* A ScopeInfo's members start after its map. */
#define SCOPE_MEMBERS 8

/* After its variables a function's ScopeInfo has these. Newer versions put the start, and the
 * end that follows it, before. */
enum {
    SCOPE_NAME,
    SCOPE_NAME_SLOT,
    SCOPE_INFERRED_NAME,
    SCOPE_START
};

extern const struct replay_walker v8_walker;

struct v8_process {
    struct v8_facts facts;
    struct v8_lines lines;
    struct v8_scripts scripts;
};

static bool is_usual_file(const char *file_name)
{
    return text_starts_with(file_name, "node") || text_starts_with(file_name, "libnode.so");
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    AUTO_FREE struct v8_process *process = xcalloc(1, sizeof(*process));
    const struct v8_facts *facts = &process->facts;

    memcpy(&process->facts, target->file->facts, sizeof(process->facts));
    if (facts->position_flag_bits >= 32)
        return error_new("what was learned from its file is malformed");

    struct v8_walk_layout layout = {
        .text_start = facts->text_start + target->load_bias,
        .text_bytes = facts->text_bytes,
        .isolate_builtins = facts->isolate_builtins,
        .isolate_collections = facts->isolate_collections,
        .isolate_heap = facts->isolate_heap,
        .isolate_exit_fp = facts->isolate_exit_fp,
        .page_record = facts->page_record,
        .record_heap = facts->record_heap,
        .function_shared = facts->function_shared - V8_TAG,
        .function_context = facts->function_context - V8_TAG,
        .shared_data = facts->shared_data - V8_TAG,
        .shared_script = facts->shared_script - V8_TAG,
        .shared_identity = v8_shared_identity(facts) - V8_TAG,
        .script_id = facts->functions_have_ids ? 0 : v8_script_id(facts) - V8_TAG,
    };

    memcpy(out->layout, &layout, sizeof(layout));
    out->state = TAKE(process);
    return NULL;
}

static uint64_t scope_member(const struct v8_heap *heap, uint64_t scope, uint64_t index)
{
    return v8_field(heap, scope, SCOPE_MEMBERS + index * sizeof(uint64_t));
}

/* In place of a name there may be a number or `undefined`. */
static bool read_name(const struct v8_heap *heap, uint64_t name, char out[RUNTIME_TEXT_BYTES])
{
    uint32_t type = v8_type(heap, name);

    *out = '\0';
    if (type < heap->facts->first_nonstring_type)
        return v8_string_text(heap, name, out);
    return type != V8_NOT_AN_OBJECT || !(uint32_t)name;
}

/* A function's part of its script. */
struct extent {
    int32_t start;
    int32_t end;
};

static bool read_scope(const struct v8_heap *heap, uint64_t shared, char name[RUNTIME_TEXT_BYTES],
                       struct extent *extent)
{
    const struct v8_facts *facts = heap->facts;
    uint64_t scope = v8_typed_field(heap, shared, facts->shared_scope, facts->scope_type);
    int32_t locals = v8_smi(scope_member(heap, scope, facts->scope_local_count_index));

    if (!scope || locals < 0)
        return false;

    /* The top level of a script or a module has no name, and other members in those places. */
    *name = '\0';
    *extent = (struct extent){0, INT32_MAX};
    if (!(uint32_t)v8_field(heap, shared, v8_shared_number(facts)))
        return true;

    uint64_t rest =
        facts->scope_locals_index + (uint64_t)locals + (locals < MAX_LISTED_LOCALS ? locals : 1);
    uint64_t inferred = scope_member(heap, scope, rest + SCOPE_INFERRED_NAME);
    uint64_t start_index = facts->scope_local_count_index + 1u;

    if (start_index == facts->scope_locals_index)
        start_index = rest + SCOPE_START;
    *extent = (struct extent){v8_smi(scope_member(heap, scope, start_index)),
                              v8_smi(scope_member(heap, scope, start_index + 1))};

    /* No symbol gives these places, but they are the only ones with numbers and names in turn. */
    return extent->end >= 0 && extent->start <= extent->end &&
           !(uint32_t)scope_member(heap, scope, rest + SCOPE_NAME_SLOT) &&
           read_name(heap, scope_member(heap, scope, rest + SCOPE_NAME), name) &&
           (*name || read_name(heap, inferred, name));
}

/* As a perf map's entry for it would be, so that profiles from both can be compared. */
static void name_anonymous(struct runtime_line *line, uint32_t column)
{
    AUTO_FREE char *entry = *line->file
                                ? xasprintf("JS: %s:%u:%u", line->file, line->start_line, column)
                                : xstrdup("JS:");
    struct jit_name name;

    jit_name_parse(entry, &name);
    snprintf(line->function, sizeof(line->function), "%s", name.function);
    jit_name_free(&name);
}

static bool name_call(struct v8_process *process, const struct v8_heap *heap,
                      const struct v8_call *call, struct runtime_line *out)
{
    uint64_t script = v8_shared_script(heap, call->shared);
    char url[RUNTIME_TEXT_BYTES];
    struct extent extent;

    if (!script || !read_scope(heap, call->shared, out->function, &extent) ||
        !read_name(heap, v8_field(heap, script, heap->facts->script_name), url))
        return false;
    snprintf(out->file, sizeof(out->file), "%s", jit_name_script_path(url));

    /* A position outside the function shows that its table was misread. */
    if (call->position != V8_NO_POSITION &&
        (call->position < extent.start || call->last_position > extent.end))
        return false;

    struct v8_place first;
    struct v8_place now;
    struct v8_place last = {0};
    bool is_range = call->position != call->last_position;

    if (!v8_lines_find(&process->lines, heap, script, extent.start, &first) ||
        !v8_lines_find(&process->lines, heap, script, call->position, &now) ||
        (is_range && !v8_lines_find(&process->lines, heap, script, call->last_position, &last)) ||
        !v8_scripts_find(&process->scripts, heap, script, url, &out->script))
        return false;
    out->start = extent.start;
    out->position = call->position;
    out->last_position = call->last_position;
    out->start_line = first.line;
    out->line = is_range && last.line != now.line ? 0 : now.line;
    if (!*out->function)
        name_anonymous(out, first.column);
    return true;
}

static bool name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct v8_process *process = state;
    struct v8_heap heap = {&process->facts, target->memory};
    struct runtime_frame seen = *frame;
    struct v8_calls calls;

    seen.kind &= (uint8_t)~V8_MAY_BE_REPLACED;
    if (!v8_frame_calls(&heap, &seen, &calls))
        return false;
    for (size_t i = 0; i < calls.count; i++) {
        if (!name_call(process, &heap, &calls.calls[i], &out->lines[i]))
            return false;
        if (frame->kind & V8_MAY_BE_REPLACED)
            mark_as_guess(out, i);
    }
    out->is_compiled = calls.is_compiled;
    out->may_hide_callees = calls.may_hide_callees;
    out->count = calls.count;
    return true;
}

static void forget(void *state)
{
    struct v8_process *process = state;

    if (!process)
        return;
    v8_lines_free(&process->lines);
    v8_scripts_free(&process->scripts);
    free(process);
}

const struct runtime_ops v8_runtime = {
    .name = "node",
    .off_flag = "no-node",
    .title = "V8",
    .frame_runtime = FRAME_RUNTIME_V8,
    .markers = {"_ZN2v88internal7Version6major_E"},
    .is_usual_file = is_usual_file,
    .inspect = v8_inspect,
    .attach = attach,
    .walker = &v8_walker,
    .name_frame = name_frame,
    .forget = forget,
};

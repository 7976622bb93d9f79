#include "runtime/luajit/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "runtime/luajit/search.h"
#include "runtime/luajit/trace.h"

/* A process may make new functions and traces without end, and each may start a search. So the
 * steps come from an allowance, which is worth about 2% of a CPU and holds 60 ms. A frame always
 * gets enough for its file and line, and for a trace whose place is known. */
#define STEPS_PER_MS 1000
#define ALLOWANCE_MAX_STEPS 3000000
#define FRAME_MIN_STEPS (48 * (size_t)LUAJIT_STEPS_PER_PAGE)
#define TASK_MAX_STEPS (800 * (size_t)LUAJIT_STEPS_PER_PAGE)

#define BUILTIN_LINE UINT32_MAX /* the first line of a library function that is written in Lua */
#define GUESS_SUFFIX " [guess]"

struct luajit_names {
    struct luajit_layout layout;
    struct luajit_known_names known;
    struct luajit_trace_index traces;
    uint64_t allowance;
    uint64_t allowance_ns;
};

struct luajit_names *luajit_names_new(const struct luajit_layout *layout)
{
    struct luajit_names *names = xcalloc(1, sizeof(*names));

    names->layout = *layout;
    return names;
}

void luajit_names_free(struct luajit_names *names)
{
    if (!names)
        return;
    luajit_known_names_free(&names->known);
    VEC_FREE(&names->traces.by_number);
    free(names);
}

/* Lends steps to the heap for a task of unknown size. Returns what end_task needs. */
static size_t begin_task(struct luajit_names *names, struct luajit_heap *heap, size_t least)
{
    uint64_t passed_ms = (clock_ns(CLOCK_MONOTONIC) - names->allowance_ns) / NS_PER_MS;
    size_t own = heap->steps_left;

    names->allowance_ns += passed_ms * NS_PER_MS;
    names->allowance = MIN(names->allowance + passed_ms * STEPS_PER_MS, ALLOWANCE_MAX_STEPS);
    heap->steps_left = MAX(least, MIN(names->allowance, TASK_MAX_STEPS));
    names->allowance -= MIN(names->allowance, heap->steps_left);
    return own;
}

static void end_task(struct luajit_names *names, struct luajit_heap *heap, size_t own)
{
    names->allowance += heap->steps_left;
    heap->steps_left = own;
}

static void name_c_function(struct luajit_names *names, struct luajit_heap *heap,
                            const struct runtime_frame *frame, struct runtime_line *out)
{
    struct luajit_search search = {heap, &names->layout, &names->known,
                                   luajit_detail_global(frame->detail)};
    uint32_t id = frame->detail % LUAJIT_POSITION_LIMIT;
    size_t own = begin_task(names, heap, 0);
    const char *name = luajit_search_c(&search, frame);

    end_task(names, heap, own);
    if (*name)
        snprintf(out->function, sizeof(out->function), "%s", name);
    else if (id == LUAJIT_ID_C)
        snprintf(out->function, sizeof(out->function), "{C function}");
    else
        snprintf(out->function, sizeof(out->function), "{builtin:%u}", id);
}

/* A chunk's name is a path after "@", a label after "=", or else the source itself. That may be a
 * secret, and is not shown. */
static const char *file_of(const char *chunk_name)
{
    return *chunk_name == '@' || *chunk_name == '=' ? chunk_name + 1 : "(string)";
}

static bool name_lua_function(struct luajit_names *names, struct luajit_heap *heap, uint64_t global,
                              const struct luajit_function *function, uint32_t position,
                              struct runtime_line *out)
{
    const struct luajit_prototype *prototype = &function->prototype;
    struct luajit_search search = {heap, &names->layout, &names->known, global};
    char chunk_name[RUNTIME_TEXT_BYTES];

    if (!luajit_heap_string(heap, prototype->chunk_name, chunk_name, sizeof(chunk_name)))
        return false;
    if (prototype->first_line == BUILTIN_LINE) {
        snprintf(out->function, sizeof(out->function), "%s", chunk_name);
        return true;
    }

    const char *file = file_of(chunk_name);
    const char *short_file = *chunk_name == '@' ? basename(file) : file;

    snprintf(out->file, sizeof(out->file), "%s", file);
    out->start_line = prototype->first_line;
    out->line = luajit_function_line(heap, function, position);
    if (!prototype->first_line && prototype->lines) {
        snprintf(out->function, sizeof(out->function), "{file:%.400s}", short_file);
        return true;
    }

    size_t own = begin_task(names, heap, 0);
    const char *name = luajit_search_lua(&search, function);

    end_task(names, heap, own);
    if (*name)
        snprintf(out->function, sizeof(out->function), "%s", name);
    else
        snprintf(out->function, sizeof(out->function), "{function:%.400s:%u}", short_file,
                 prototype->first_line);
    return true;
}

static bool name_trace(struct luajit_names *names, struct luajit_heap *heap,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct luajit_inlined_calls found;
    size_t own = begin_task(names, heap, FRAME_MIN_STEPS);
    bool is_found = luajit_trace_calls(heap, &names->layout, &names->traces, frame, &found);

    end_task(names, heap, own);
    if (!is_found)
        return false;
    for (size_t i = 0; i < found.count; i++) {
        const struct luajit_inlined_call *call = &found.calls[i];
        struct runtime_line *line = &out->lines[i];

        heap->steps_left = FRAME_MIN_STEPS;
        if (!call->is_lua)
            name_c_function(names, heap, &call->c_function, line);
        else if (!name_lua_function(names, heap, luajit_trace_global(frame), &call->function,
                                    call->position, line))
            return false;

        size_t len = MIN(strlen(line->function), sizeof(line->function) - sizeof(GUESS_SUFFIX));

        if (i < found.guess_count)
            memcpy(line->function + len, GUESS_SUFFIX, sizeof(GUESS_SUFFIX));
    }
    out->count = found.count;
    out->is_compiled = true;
    out->has_guess = found.guess_count;
    out->may_hide_callees = found.may_hide_callees;
    return true;
}

static bool has_main_thread(struct luajit_heap *heap, uint64_t global)
{
    struct luajit_thread thread;

    return luajit_heap_object(heap, luajit_heap_word(heap, global + LUAJIT_GLOBAL_MAIN_THREAD),
                              LUAJIT_THREAD, &thread, sizeof(thread)) &&
           thread.global == global;
}

bool luajit_names_find(struct luajit_names *names, struct target_memory *memory,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    AUTO_LUAJIT_HEAP struct luajit_heap heap = {memory, .steps_left = FRAME_MIN_STEPS};
    uint64_t global = luajit_detail_global(frame->detail);
    struct luajit_function function;

    out->count = 1;
    switch (frame->kind) {
    case LUAJIT_FRAME_TRACE:
        return name_trace(names, &heap, frame, out);
    case LUAJIT_FRAME_C:
        if (!has_main_thread(&heap, global))
            return false;
        name_c_function(names, &heap, frame, &out->lines[0]);
        return true;
    case LUAJIT_FRAME_LUA:
    case LUAJIT_FRAME_TRACED:
        if (!luajit_function_read(&heap, frame->object, &function) || function.mark != frame->check)
            return false;
        out->is_compiled = frame->kind == LUAJIT_FRAME_TRACED;
        out->may_hide_callees = out->is_compiled && luajit_function_calls(&heap, &function);
        return name_lua_function(names, &heap, global, &function,
                                 frame->detail % LUAJIT_POSITION_LIMIT, &out->lines[0]);
    default:
        return false;
    }
}

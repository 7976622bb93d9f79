/* Finds the calls that a trace is in at one of its machine instructions.
 *
 * A trace inlines every call and keeps no position. But it has a *snapshot* of the interpreter's
 * state for each place where it may exit. An instruction lies between two snapshots: the calls that
 * both have are certain, and the others are not. */
#pragma once

#include "runtime/luajit/function.h"
#include "runtime/runtime.h"

struct luajit_trace_code {
    uint64_t trace;
    struct luajit_code code;
};

/* Where the traces of a global state were when they were last read. A zeroed one is empty. */
struct luajit_trace_index {
    VEC(struct luajit_trace_code) by_number;
};

struct luajit_inlined_call {
    bool is_lua;
    struct luajit_function function;
    uint32_t position;               /* 0 in the innermost */
    struct runtime_frame c_function; /* unless it is Lua's */
};

struct luajit_inlined_calls {
    size_t count;
    size_t guess_count; /* of the innermost */
    bool may_hide_callees;
    struct luajit_inlined_call calls[RUNTIME_MAX_INLINED]; /* the innermost first */
};

/* `frame` is of the kind LUAJIT_FRAME_TRACE. Returns false where the trace is gone. */
bool luajit_trace_calls(struct luajit_heap *heap, const struct luajit_layout *layout,
                        struct luajit_trace_index *index, const struct runtime_frame *frame,
                        struct luajit_inlined_calls *out);

/* CPython's operations. docs/runtimes/python.md describes what they give. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/python/build.h"
#include "runtime/python/calls.h"
#include "runtime/python/code.h"
#include "runtime/python/slot.h"
#include "runtime/python/types.h"

#define INTERPRETERS_FOLLOWED 1024
#define THREADS_FOLLOWED 1024

extern const struct replay_walker python_walker;

static bool is_usual_file(const char *file_name)
{
    bool is_extension = strstr(file_name, ".cpython-");

    return (strstr(file_name, "python") && !is_extension) || text_starts_with(file_name, "uwsgi");
}

/* The oldest, which ends the list. */
static uint64_t find_main_interpreter(struct target_memory *memory, const struct python_offsets *at,
                                      uint64_t interpreter)
{
    for (int seen = 0; seen < INTERPRETERS_FOLLOWED; seen++) {
        uint64_t next = UINT64_MAX;

        if (!target_read(memory, interpreter + at->interpreter_next, &next, sizeof(next)))
            break;
        if (!next)
            return interpreter;
        interpreter = next;
    }
    return 0;
}

/* It is the oldest, and so the last in the list. Knowing it saves that thread a read. */
static void find_first_state(struct target_memory *memory, uint64_t thread,
                             struct python_layout *layout)
{
    for (int seen = 0; thread && seen < THREADS_FOLLOWED; seen++) {
        if (python_is_static(&layout->statics, thread)) {
            layout->first_state = thread;
            layout->first_pthread = target_u64(memory, thread + layout->offsets.thread_id);
            return;
        }
        thread = target_u64(memory, thread + layout->offsets.thread_next);
    }
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    struct target_memory *memory = target->memory;
    struct python_layout layout;

    TRY(python_build_layout(python_build_of(target), target->load_bias, &layout));

    const struct python_offsets *at = &layout.offsets;
    uint64_t interpreter =
        find_main_interpreter(memory, at, target_u64(memory, layout.interpreters));
    uint64_t thread = interpreter ? target_u64(memory, interpreter + at->interpreter_threads) : 0;
    uint64_t owner = thread ? target_u64(memory, thread + at->thread_interpreter) : 0;

    /* A state that has just been freed would have left the list. */
    if (owner && owner != interpreter &&
        target_u64(memory, interpreter + at->interpreter_threads) == thread)
        return error_new("its threads are not laid out as those of its version");
    out->is_early = !owner || owner != interpreter;
    if (!out->is_early) {
        TRY(python_check_types(target));
        layout.main_interpreter = interpreter;
        layout.state_slot = python_learn_slot(memory, at, thread);
        find_first_state(memory, thread, &layout);
        out->state = xcalloc(1, sizeof(struct python_process));
    }
    memcpy(out->layout, &layout, sizeof(layout));
    return NULL;
}

static void place(void *state, const struct runtime_target *target, struct runtime_stack *stack)
{
    const struct python_build *build = python_build_of(target);

    (void)state;
    python_place(&build->loop, target->load_bias, build->release.minor, stack);
}

static void forget(void *state)
{
    struct python_process *process = state;

    if (process)
        python_qualnames_free(&process->qualnames);
    free(process);
}

const struct runtime_ops python_runtime = {
    .name = "python",
    .off_flag = "no-python",
    .title = "CPython",
    .frame_runtime = FRAME_RUNTIME_CPYTHON,
    .markers = {"Py_Initialize", "_PyEval_EvalFrameDefault"},
    .is_usual_file = is_usual_file,
    .inspect = python_inspect,
    .attach = attach,
    .walker = &python_walker,
    .name_frame = python_name_frame,
    .place = place,
    .forget = forget,
};

/* CRuby's operations. docs/runtimes/ruby.md describes what they give. */
#include <stdlib.h>
#include <string.h>

#include "runtime/ruby/attach.h"
#include "runtime/ruby/calls.h"
#include "runtime/ruby/names.h"

_Static_assert(sizeof(struct ruby_layout) <= sizeof(uint64_t[RUNTIME_LAYOUT_WORDS]), "it fits");

extern const struct replay_walker ruby_walker;

struct ruby_state {
    struct ruby_objects objects;
    struct ruby_calls calls;
};

static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "ruby");
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    struct ruby_state state = {.calls.loop = ruby_build_of(target)->loop};

    TRY(ruby_attach(target, (struct ruby_layout *)out->layout, &state.objects, &out->is_early));
    state.calls.loop.entry.start += target->load_bias;
    state.calls.loop.core.start += target->load_bias;
    if (!out->is_early)
        out->state = xmemdup(&state, sizeof(state));
    return NULL;
}

static bool name_frame(void *context, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct ruby_state *state = context;
    uint64_t function;

    if (!ruby_name_frame(&state->objects, target->memory, frame, &out->lines[0], &function))
        return false;
    ruby_calls_note_function(&state->calls, frame, function);
    out->is_compiled = frame->kind & RUBY_KIND_IS_COMPILED;
    out->count = 1;
    return true;
}

static void place(void *context, const struct runtime_target *target, struct runtime_stack *stack)
{
    const struct ruby_state *state = context;

    (void)target;
    ruby_calls_place(&state->calls, stack);
}

static void forget(void *context)
{
    struct ruby_state *state = context;

    ruby_calls_free(&state->calls);
    free(state);
}

const struct runtime_ops ruby_runtime = {
    .name = "ruby",
    .off_flag = "no-ruby",
    .title = "Ruby",
    .frame_runtime = FRAME_RUNTIME_RUBY,
    .markers = {"ruby_init"},
    .is_usual_file = is_usual_file,
    .inspect = ruby_inspect,
    .attach = attach,
    .walker = &ruby_walker,
    .name_frame = name_frame,
    .place = place,
    .forget = forget,
};

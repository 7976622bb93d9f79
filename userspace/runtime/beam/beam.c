/* Erlang and Elixir, on the BEAM with its JIT. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/beam/attach.h"
#include "runtime/beam/calls.h"

#define ELIXIR_PREFIX "Elixir."
#define MAX_ARITY 255

/* So that a module, a function and an arity always fit in a name. */
#define PART_BYTES (RUNTIME_TEXT_BYTES / 2 - 4)

_Static_assert(sizeof(struct beam_layout) <= sizeof(uint64_t[RUNTIME_LAYOUT_WORDS]), "it fits");

extern const struct replay_walker beam_walker;

struct emulator {
    struct beam_modules modules;
    struct beam_calls calls;
};

/* As in beam.smp and beam.jit. */
static bool is_usual_file(const char *file_name)
{
    return text_starts_with(file_name, "beam.");
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    struct emulator *emulator = out->state = xcalloc(1, sizeof(*emulator));
    struct beam_layout layout = {0};

    TRY(beam_attach(target, &layout, &emulator->modules, &out->is_early));
    memcpy(out->layout, &layout, sizeof(layout));
    return NULL;
}

static bool name_function(const struct beam_atoms *atoms, struct target_memory *memory,
                          struct beam_mfa mfa, struct runtime_line *out)
{
    char module[PART_BYTES];
    char function[PART_BYTES];

    if (mfa.arity > MAX_ARITY || !beam_atom_text(atoms, memory, mfa.module, module, PART_BYTES) ||
        !beam_atom_text(atoms, memory, mfa.function, function, PART_BYTES))
        return false;

    bool is_elixir = text_starts_with(module, ELIXIR_PREFIX);

    snprintf(out->function, sizeof(out->function), "%s%c%s/%u",
             module + (is_elixir ? strlen(ELIXIR_PREFIX) : 0), is_elixir ? '.' : ':', function,
             (uint8_t)mfa.arity);
    return true;
}

static bool name_code(struct beam_modules *modules, struct target_memory *memory,
                      const struct runtime_frame *frame, struct runtime_line *out)
{
    struct beam_function function;
    struct beam_mfa mfa;

    if (!beam_modules_find(modules, memory, frame->object, frame->check, &function) ||
        !beam_function_mfa(memory, &function, &mfa) ||
        !name_function(&modules->atoms, memory, mfa, out))
        return false;
    beam_function_locate(memory, &function, frame->object, out);
    return beam_modules_still_hold(modules, memory, &function);
}

static bool name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct emulator *emulator = state;
    struct beam_mfa mfa = {frame->object, frame->detail, frame->check};

    out->is_compiled = true;
    out->count = 1;
    switch (frame->kind) {
    case BEAM_FRAME_FUNCTION:
        return name_function(&emulator->modules.atoms, target->memory, mfa, out->lines);
    case BEAM_FRAME_CODE:
        return name_code(&emulator->modules, target->memory, frame, out->lines);
    case BEAM_FRAME_SLOTS:
        beam_calls_learn(&emulator->calls, &emulator->modules, target->memory, frame);
        return false;
    case BEAM_FRAME_LOOP:
        snprintf(out->lines->function, sizeof(out->lines->function), "process_main");
        return true;
    default:
        return false;
    }
}

static void place(void *state, const struct runtime_target *target, struct runtime_stack *stack)
{
    const struct emulator *emulator = state;

    beam_calls_place(&emulator->calls, target, stack);
}

static void forget(void *state)
{
    struct emulator *emulator = state;

    VEC_FREE(&emulator->modules.seen);
    beam_calls_free(&emulator->calls);
    free(emulator);
}

const struct runtime_ops beam_runtime = {
    .name = "erl",
    .off_flag = "no-beam",
    .title = "Erlang",
    .frame_runtime = FRAME_RUNTIME_BEAM,
    .markers = {"enif_make_atom"},
    .is_usual_file = is_usual_file,
    .library_folder = "../erts-*/bin,../lib/erlang/erts-*/bin,.",
    .inspect = beam_build_inspect,
    .attach = attach,
    .walker = &beam_walker,
    .name_frame = name_frame,
    .place = place,
    .forget = forget,
};

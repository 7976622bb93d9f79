/* One sample of a runtime as pieces: its facts, a stack, and then the process's memory. */
#pragma once

#include "pieces.h"
#include "runtime/runtime.h"

enum {
    PIECE_FACTS,
    PIECE_STACK,
    PIECE_MEMORY
};

struct runtime_sample {
    enum runtime_id runtime;
    uint64_t load_bias;
    struct runtime_file file;
    struct span stack; /* as in stack_input.h */
    bool (*read)(void *context, uint64_t address, void *out, size_t len);
    void *context;
    struct bytes *functions; /* or NULL; gets a line for each, innermost first */
};

/* These two attach, walk, name and place. They return how many frames got a name. */
size_t runtime_sample_replay(const struct runtime_sample *sample);
size_t runtime_input_replay(struct span input, struct bytes *functions);

/* Whether they have the chain that each script in tests/recorder/ runs. */
bool runtime_functions_hold_chain(struct span functions);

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
};

/* Attaches, walks, names and places. Returns how many frames got a name. */
size_t runtime_sample_replay(const struct runtime_sample *sample);

/* Runs each runtime that is installed, and writes seeds of what the above reads from it. */
void runtime_seed_all(void);

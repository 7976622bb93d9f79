/* A sample made of fuzzed bytes: a struct stack_input, then the stack from its stack pointer. */
#pragma once

#include "harness.h"
#include "unwind/replay.h"
#include "unwind/table.h"

struct stack_input {
    uint64_t ip;
    uint64_t entry_sp;
    uint64_t thread_pointer;
    uint64_t absent_pages;
    uint64_t reaches_top;
    uint64_t registers[ARCH_REGISTER_COUNT];
};

/* A copy as the sampler could have sent it. Caller frees. */
struct stack_copy *stack_input_copy(struct span bytes, struct stack_input *input);

/* Walks it by the rules of `table`. Any address stands for one of the table's rows. */
void stack_input_walk(struct span bytes, const struct unwind_table *table);

void stack_input_seed(struct bytes *out);

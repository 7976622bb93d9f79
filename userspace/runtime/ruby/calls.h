/* Places Ruby's frames among the native ones. */
#pragma once

#include "base/u64_map.h"
#include "runtime/ruby/code.h"
#include "runtime/runtime.h"

/* What one process's native frames are known by. Addresses are the process's. */
struct ruby_calls {
    struct ruby_loop loop;
    struct u64_map functions; /* of the C methods that have been named */
};

void ruby_calls_note_function(struct ruby_calls *calls, const struct runtime_frame *c_method,
                              uint64_t function);

void ruby_calls_place(const struct ruby_calls *calls, struct runtime_stack *stack);

void ruby_calls_free(struct ruby_calls *calls);

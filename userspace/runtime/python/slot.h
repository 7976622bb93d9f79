/* Learns where each thread keeps the address of its own CPython state. */
#pragma once

#include "runtime/memory.h"
#include "runtime/python/layout.h"

/* The distance of that word from the thread pointer, or 0. `thread` is the first state in a list.
 * The answer only saves the walker a search: it checks whatever the word leads to. */
int64_t python_learn_slot(struct target_memory *memory, const struct python_offsets *at,
                          uint64_t thread);

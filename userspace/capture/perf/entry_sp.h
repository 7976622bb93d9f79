/* Finds where a process's stack began, in a copy of its main thread's stack.
 *
 * A walk needs that address to know that it is whole in the dynamic loader, whose entry point has
 * no unwind rule. The kernel starts a program with these words at the stack pointer:
 *
 *     argc, argv..., 0, envp..., 0, the pairs of the auxiliary vector */
#pragma once

#include <stdint.h>

#include "base/bytes.h"

/* `stack` was copied from `address` up. Returns 0 where it does not hold all of those words. */
uint64_t entry_sp_find(struct span stack, uint64_t address);

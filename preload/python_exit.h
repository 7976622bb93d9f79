/* Python's interpreter frees all objects as it exits, leaked or not. So nothing is reported from
 * then on, and the process ends with what its program held last. */
#pragma once

#include "entries.h"

/* Py_IsFinalizing, or NULL. A program that embeds Python may outlive it, and so has NULL. */
extern __attribute__((visibility("hidden"))) int (*python_exit_test)(void);

static inline bool python_exit_has_begun(void)
{
    int (*test)(void) = LOAD(python_exit_test);

    return test && test();
}

/* Shared libraries that are loaded on first use, so that a run without them pays nothing. */
#pragma once

#include "base/error.h"

struct library_function {
    const char *name;
    void *pointer; /* the address of the function pointer to fill in */
};

/* The library stays loaded. `package` is what to install where it is missing. */
MUST_USE struct error *library_load(const char *soname, const char *package,
                                    const struct library_function *functions, size_t count);

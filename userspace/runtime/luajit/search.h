/* A Lua function has no name of its own. Its caller's bytecode says what was called, but a tail
 * call, an alias or `pcall` makes that false or useless. So the heap is searched for the function's
 * definition, which is in the bytecode of the function around it. A module's top level is freed
 * once it has run; then the name is that of a field or variable that holds the function. */
#pragma once

#include "base/u64_map.h"
#include "runtime/luajit/function.h"

/* What searches have found in one process. A zeroed one is empty. */
struct luajit_known_names {
    struct u64_map by_function;
    size_t bytes;
};

void luajit_known_names_free(struct luajit_known_names *known);

struct luajit_search {
    struct luajit_heap *heap;
    const struct luajit_layout *layout;
    struct luajit_known_names *known;
    uint64_t global;
};

/* These give "" for a function that has no name, or whose name was not found. The text is valid
 * until the next search. `c_function` is a frame of the kind LUAJIT_FRAME_C. */
const char *luajit_search_lua(const struct luajit_search *search,
                              const struct luajit_function *function);
const char *luajit_search_c(const struct luajit_search *search,
                            const struct runtime_frame *c_function);

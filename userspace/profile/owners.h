/* Says which frame of a heap sample's stack owns the memory.
 *
 * The leaf is whatever called the allocator: std::allocator, Rust's RawVec, strdup, or a function
 * of an interpreter. All of a program's memory would be theirs. So the owner is the innermost frame
 * that is neither a standard library's nor an interpreter's own. */
#pragma once

#include "profile/profile.h"

struct frame_index {
    size_t depth;  /* of its location in the stack, from the leaf */
    uint32_t line; /* among that location's lines */
};

/* Gives the leaf where no frame is the program's, or where the stack is cut before one. */
struct frame_index owner_of_stack(const struct profile *profile, struct profile_stack stack);

/* The file of the native code that runs the innermost frame of a language runtime, or NULL. */
const char *owner_interpreter(const struct profile *profile, struct profile_stack stack);

/* The depth of the innermost frame of a language runtime, past built-in functions such as PHP's
 * str_repeat. `stack.len` where there is none. */
size_t owner_runtime_depth(const struct profile *profile, struct profile_stack stack);

/* Whether a demangled name is in the standard library of C++ or Rust. `symbol` is the mangled one,
 * or empty. */
bool owner_name_is_standard(const char *name, const char *symbol);

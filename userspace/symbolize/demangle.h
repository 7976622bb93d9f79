/* Turns a symbol into the name that people read.
 *
 * C++ keeps its template arguments and loses its parameter list, and Rust loses its hashes. A copy
 * that the compiler specialised (.isra.0, .constprop.1, .part.0, .llvm.N) takes the name of its
 * function. `.cold` stays, because time spent in code that was laid out as unlikely is news. */
#pragma once

#include <stdbool.h>

#define DEMANGLED_MAX_BYTES 8192

/* A symbol that is not mangled, is malformed, or would grow past the limit comes back unchanged but
 * for those suffixes. Caller frees. */
char *demangle_symbol(const char *symbol);

/* The same, with C++'s parameter list. */
char *demangle_signature(const char *symbol);

/* The variant that `delete` calls, which runs the plain destructor and then frees. */
bool demangle_is_deleting_destructor(const char *symbol);

/* The body that GCC may give to all variants of a constructor or destructor, which then call it. */
bool demangle_is_unified_variant(const char *symbol);

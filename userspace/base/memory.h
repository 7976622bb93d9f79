/* Allocation that cannot return NULL, and freeing by scope.
 *
 * Every size that comes from outside is checked against a limit before it gets here, so running
 * out of memory is not an input error: it ends the process. */
#pragma once

#include <stddef.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(free_by_reference)

/* Moves a pointer out of a variable that would be freed at the end of its scope. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

__attribute__((returns_nonnull)) void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *xreallocarray(void *block, size_t count, size_t size);
__attribute__((returns_nonnull)) void *xmemdup(const void *data, size_t size);
__attribute__((returns_nonnull)) char *xstrdup(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *xasprintf(const char *format, ...);

void free_by_reference(void *reference);

/* Unmaps the whole pages of a constant of the program that has served. They return when read. */
void release_constant(const void *constant, size_t size);

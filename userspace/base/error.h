/* Errors as values. A function that can fail returns NULL or an error that the caller owns. */
#pragma once

#include "base/memory.h"

struct error {
    int errnum;    /* the errno behind it, or 0 */
    char *message; /* one line: the thing, the cause, and the fix where one is known */
};

#define MUST_USE __attribute__((warn_unused_result))
#define AUTO_ERROR AUTO(error_release)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *failure_ = (call);                                                           \
        if (failure_)                                                                              \
            return failure_;                                                                       \
    } while (0)

#define TRY_CONTEXT(call, ...)                                                                     \
    do {                                                                                           \
        struct error *failure_ = (call);                                                           \
        if (failure_)                                                                              \
            return error_is_set(error_wrap(failure_, __VA_ARGS__));                                \
    } while (0)

MUST_USE __attribute__((returns_nonnull, format(printf, 1, 2))) struct error *
error_new(const char *format, ...);

/* "<format>: <strerror(errnum)>" */
MUST_USE __attribute__((returns_nonnull, format(printf, 2, 3))) struct error *
error_errno(int errnum, const char *format, ...);

/* Puts "<format>: " before the message of `error`, and returns it. */
MUST_USE __attribute__((returns_nonnull, format(printf, 2, 3))) struct error *
error_wrap(struct error *error, const char *format, ...);

/* The static analyzer ignores `returns_nonnull`, and would take a failure for a success. */
static inline struct error *error_is_set(struct error *error)
{
    if (!error)
        __builtin_unreachable();
    return error;
}

void error_free(struct error *error);
void error_release(struct error **error);

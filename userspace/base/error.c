#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTEXT_MAX_BYTES 8192

/* `cause` may be NULL. */
__attribute__((format(printf, 1, 0))) static char *compose(const char *format, va_list args,
                                                           const char *cause)
{
    char context[CONTEXT_MAX_BYTES];

    vsnprintf(context, sizeof(context), format, args);
    return cause ? xasprintf("%s: %s", context, cause) : xstrdup(context);
}

struct error *error_new(const char *format, ...)
{
    struct error *error = xcalloc(1, sizeof(*error));
    va_list args;

    va_start(args, format);
    error->message = compose(format, args, NULL);
    va_end(args);
    return error;
}

struct error *error_errno(int errnum, const char *format, ...)
{
    struct error *error = xcalloc(1, sizeof(*error));
    va_list args;

    va_start(args, format);
    error->errnum = errnum;
    error->message = compose(format, args, strerror(errnum));
    va_end(args);
    return error;
}

struct error *error_wrap(struct error *error, const char *format, ...)
{
    AUTO_FREE char *cause = error->message;
    va_list args;

    va_start(args, format);
    error->message = compose(format, args, cause);
    va_end(args);
    return error;
}

void error_free(struct error *error)
{
    if (error)
        free(error->message);
    free(error);
}

void error_release(struct error **error)
{
    error_free(TAKE(*error));
}

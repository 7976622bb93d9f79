#include "base/memory.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *checked(void *block)
{
    if (!block) {
        fputs("cbpfprof: out of memory\n", stderr);
        _Exit(1);
    }
    return block;
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *xreallocarray(void *block, size_t count, size_t size)
{
    return checked(reallocarray(block, count ? count : 1, size ? size : 1));
}

void *xmemdup(const void *data, size_t size)
{
    void *copy = xreallocarray(NULL, size, 1);

    return size ? memcpy(copy, data, size) : copy;
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}

void free_by_reference(void *reference)
{
    free(*(void **)reference);
}

void release_constant(const void *constant, size_t size)
{
    size_t page_bytes = (size_t)getpagesize();
    size_t skipped = -(uintptr_t)constant % page_bytes;

    if (size > skipped)
        madvise((char *)constant + skipped, (size - skipped) / page_bytes * page_bytes,
                MADV_DONTNEED);
}

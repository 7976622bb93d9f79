/* A library whose malloc is a tail call of tcmalloc's own entry point. */
#include <stdlib.h>

void *tc_malloc(size_t size);

void *malloc(size_t size)
{
    return tc_malloc(size);
}

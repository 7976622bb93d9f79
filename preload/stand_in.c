#include "stand_in.h"

#include "next.h"

#define MALLOC_ALIGNMENT 16

/* The program's, which need not be this library's. */
word any_malloc(word size) __asm__("malloc");
word any_calloc(word count, word size) __asm__("calloc");
word any_realloc(word block, word size) __asm__("realloc");
int any_posix_memalign(word *block, word alignment, word size) __asm__("posix_memalign");
void any_free(word block) __asm__("free");
__attribute__((weak)) word any_usable_size(word block) __asm__("malloc_usable_size");

static word allocate(struct request request)
{
    word block = 0;

    if (request.alignment <= MALLOC_ALIGNMENT)
        return request.flags & ZEROES ? any_calloc(1, request.size) : any_malloc(request.size);
    if (any_posix_memalign(&block, request.alignment, request.size))
        return 0;
    for (word i = 0; request.flags & ZEROES && i < request.size; i++)
        ((char *)block)[i] = 0;
    return block;
}

static word copy_into(word block, word from, word size)
{
    for (word i = 0; block && i < size; i++)
        ((char *)block)[i] = ((const char *)from)[i];
    return block;
}

static word resize(word old, struct request request)
{
    if (request.flags & RETURNS_SIZE)
        return any_usable_size(old);
    if (request.flags & NEVER_MOVES)
        return old && any_usable_size(old) >= request.size ? old : 0;

    bool is_plain = request.alignment <= MALLOC_ALIGNMENT && !(request.flags & ZEROES);
    word kept = is_plain || !old ? 0 : any_usable_size(old);
    word block = is_plain
                     ? any_realloc(old, request.size)
                     : copy_into(allocate(request), old, kept < request.size ? kept : request.size);

    if (block ? !is_plain : request.flags & ALWAYS_FREES && request.size)
        any_free(old);
    return block;
}

static word serve(word a, word b, word c, word d, enum entry entry)
{
    struct request request = request_of(entry, a, b, c, d);

    switch (request.shape) {
    case SHAPE_FREE:
        any_free(a);
        return 0;
    case SHAPE_RESIZE:
        return resize(a, request);
    case SHAPE_STORE:
        return (word)any_posix_memalign((word *)a, request.alignment, request.size);
    case SHAPE_TEXT:
        return copy_into(any_calloc(1, request.size), a, request.size - 1);
    case SHAPE_BLOCK:
        break;
    }

    word block = allocate(request);
    /* Only the C++ library can run the new-handler and throw. */
    entry_function *late = !block && request.flags & IS_CXX ? next_find_late(entry, 0) : 0;

    return late ? late(a, b, c, d) : block;
}

word stand_in(word a, word b, word c, word d, enum entry entry)
{
    word result = serve(a, b, c, d, entry);

    /* As in call_guarded. */
    __asm__ volatile("" : "+r"(result));
    return result;
}

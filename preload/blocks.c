/* The interposed allocation functions.
 *
 * A call that is not sampled lowers the thread's countdown and jumps along its route: to the next
 * definition. So a nested call, such as operator new's of malloc, lowers the countdown again. That
 * adds no bias, because the distances have no memory, and a nested call that ends one is not
 * sampled. Its return address shows it to be nested, so there is no flag that an exception, a
 * longjmp or a signal could leave wrong.
 *
 * A nested tail call would show the program's return address. So a route leads through
 * call_guarded, until a sampled call has shown that the definition makes none. */
#include "blocks.h"

#include "countdown.h"
#include "hooks.h"
#include "mappings.h"
#include "next.h"
#include "redirect.h"
#include "sampled.h"

#define SLOW_PATH static __attribute__((noinline))

static entry_function *routes[ENTRY_COUNT];
static bool makes_tail_calls[ENTRY_COUNT];
static bool is_prepared, is_redirected;

static entry_function *next_of(enum entry entry)
{
    return (entry_function *)nexts[entry].code.start;
}

/* Every route until the library is prepared. */
SLOW_PATH word detour(word a, word b, word c, word d, enum entry entry)
{
    blocks_prepare();
    return next_of(entry) ? LOAD(routes[entry])(a, b, c, d) : 0;
}

static void learn_route(enum entry entry, bool has_made_tail_call);

static word block_of(struct request request, word a, word result)
{
    if (request.shape == SHAPE_STORE)
        return (int)result ? 0 : *(const word *)a;
    if (request.flags & RETURNS_SIZE)
        return result >= request.size ? a : 0;
    return result;
}

SLOW_PATH word allocate(word a, word b, word c, word d, enum entry entry, word caller)
{
    blocks_prepare();

    struct request request = request_of(entry, a, b, c);
    bool is_counted = !next_is_bypassed && !next_is_nested(caller);
    bool is_sampled = is_counted && countdown_takes(request.size);

    if (!is_counted) {
        /* Where nothing counts, the fast path may as well serve. */
        countdown.left = next_is_bypassed ? UINTPTR_MAX : 0;
        countdown.tail_calls += next_is_own_code(caller);
    }

    /* Once the allocator has the old block back, another thread may get its address. */
    bool was_sampled = request.shape == SHAPE_RESIZE && sampled_remove(a);

    if (was_sampled)
        fire(HOOK_MAYBE_FREE, a, 0, 0, 0);

    word tail_calls = countdown.tail_calls;
    word result = next_of(entry) ? call_guarded(next_of(entry), a, b, c, d) : 0;
    word block = block_of(request, a, result);

    if (was_sampled && !block && request.size && !(request.flags & ALWAYS_FREES)) {
        sampled_add(a);
        return fire(HOOK_UNDO_FREE, a, 0, 0, result);
    }
    if (!is_sampled || !block)
        return result;
    /* With no distance drawn, every nested call has come by here. */
    if (request.flags & ONE_PATH && !countdown.left)
        learn_route(entry, countdown.tail_calls != tail_calls);
    sampled_add(block);
    return fire(HOOK_ALLOC, block, request.size, countdown_weigh(request.size), result);
}

SLOW_PATH word release(word a, word b, word c, word d, enum entry entry)
{
    if (sampled_remove(a))
        fire(HOOK_FREE, a, 0, 0, 0);
    return LOAD(routes[entry])(a, b, c, d);
}

#define PASS(entry) LOAD(routes[entry])(a, b, c, d)
#define SAMPLE(entry) allocate(a, b, c, d, entry, CALLER)

#define BODY_BLOCK(entry, size) (countdown_passes(size) ? PASS(entry) : SAMPLE(entry))
#define BODY_STORE BODY_BLOCK
#define BODY_RESIZE(entry, size)                                                                   \
    (!sampled_may_have(a) && countdown_passes(size) ? PASS(entry) : SAMPLE(entry))
#define BODY_FREE(entry, size)                                                                     \
    (__builtin_expect(sampled_may_have(a), 0) ? release(a, b, c, d, entry) : PASS(entry))
/* The C library's strdup calls malloc, and counts there. An allocator's does not. */
#define BODY_TEXT(entry, size)                                                                     \
    (blocks_prepare(), next_of(entry) && !nexts[entry].is_in_allocator                             \
                           ? next_of(entry)(a, b, c, d)                                            \
                           : BODY_BLOCK(entry, size))

#define DEFINE(name, shape, size, flags)                                                           \
    static word interposed_##name(word a, word b, word c, word d)                                  \
    {                                                                                              \
        return BODY_##shape(ENTRY_##name, size);                                                   \
    }                                                                                              \
    static word detour_##name(word a, word b, word c, word d)                                      \
    {                                                                                              \
        return detour(a, b, c, d, ENTRY_##name);                                                   \
    }                                                                                              \
    static word guarded_##name(word a, word b, word c, word d)                                     \
    {                                                                                              \
        return call_guarded(next_of(ENTRY_##name), a, b, c, d);                                    \
    }

ENTRIES(DEFINE)
EXPORTED_ENTRIES(EXPORT_INTERPOSER)

#define INTERPOSER(name, ...) (word) interposed_##name,
static const word interposers[ENTRY_COUNT] = {ENTRIES(INTERPOSER) OTHER_ENTRIES(INTERPOSER)};

#define DETOUR(name, ...) detour_##name,
static entry_function *routes[ENTRY_COUNT] = {ENTRIES(DETOUR)};

/* A nested free does no harm: its block has left the set. */
#define GUARD(name, shape, ...) SHAPE_##shape == SHAPE_FREE ? 0 : guarded_##name,
static entry_function *const guards[ENTRY_COUNT] = {ENTRIES(GUARD)};

static void learn_route(enum entry entry, bool has_made_tail_call)
{
    if (has_made_tail_call)
        STORE(makes_tail_calls[entry], true);

    entry_function *route = LOAD(makes_tail_calls[entry]) ? guards[entry] : next_of(entry);

    /* Every thread reads this cache line. */
    if (LOAD(routes[entry]) != route)
        STORE(routes[entry], route);
}

SLOW_PATH void prepare(void)
{
    next_find_all();
    STORE(hook_bypass_mark, next_is_bypassed ? HEAP_BYPASS_MARK : 0);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    for (enum entry entry = 0; entry < ENTRY_COUNT; entry++) {
        if (next_of(entry))
            STORE(routes[entry], guards[entry] ? guards[entry] : next_of(entry));
    }
    __atomic_store_n(&is_prepared, true, __ATOMIC_RELEASE);
    if (next_is_in_charge() && !__atomic_exchange_n(&is_redirected, true, __ATOMIC_ACQ_REL))
        redirect_all(interposers);
}

void blocks_prepare(void)
{
    if (!__atomic_load_n(&is_prepared, __ATOMIC_ACQUIRE))
        prepare();
}

/* Later, the search might meet another thread's dlopen. */
__attribute__((constructor)) static void start(void)
{
    blocks_prepare();
}

/* AddressSanitizer would end a program in which it is not the first library. */
EXPORTED const char *asan_default_options(void) __asm__("__asan_default_options");

const char *asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

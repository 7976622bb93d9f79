#include "next.h"

#define LATE_SLOTS 256

#define ENTRY_NAME(name, ...) #name,
static const char *const names[] = {ENTRIES(ENTRY_NAME) OTHER_ENTRIES(ENTRY_NAME)};

struct next nexts[ENTRY_COUNT];
bool next_is_bypassed;
struct extent next_go_module;

static struct extent own_module, program;

/* Remembers next_find_late. `sequence` is odd during a write, and nobody waits for that. */
static struct late {
    word sequence;
    word key;
    word unloads;
    word function;
} lates[LATE_SLOTS];

static word unloads;

/* libjemalloc, libtcmalloc and the like. Another library that exports malloc may be a whole
 * application, whose calls must count. */
static bool is_allocator_name(const char *path)
{
    static const char mark[] = "malloc";
    bool has_mark = false;

    for (; path && *path; path++) {
        size_t len = 0;

        while (mark[len] && path[len] == mark[len])
            len++;
        has_mark = *path != '/' && (has_mark || !mark[len]);
    }
    return has_mark;
}

struct search {
    bool is_past_program;
    bool is_past_us;
};

static bool take_definitions(const struct module *module, void *context)
{
    struct search *search = context;

    if (!search->is_past_program) {
        next_is_bypassed = module_find(module, "malloc").start;
        program = module->extent;
    }
    search->is_past_program = true;
    if (module_find(module, "_cgo_topofstack").start)
        next_go_module = module->extent;
    if (extent_has(module->extent, (word)next_find_all)) {
        own_module = module->extent;
        search->is_past_us = true;
        return false;
    }
    /* A second copy of this library would count every block again. */
    if (!search->is_past_us || module_find(module, "cbpfprof_heap_alloc").start)
        return false;
    for (int entry = 0; entry < ENTRY_COUNT; entry++) {
        struct extent code =
            nexts[entry].code.start ? (struct extent){0} : module_find(module, names[entry]);

        if (code.start)
            nexts[entry] = (struct next){code, module->extent, is_allocator_name(module->path)};
    }
    return false;
}

void next_find_all(void)
{
    modules_visit(take_definitions, &(struct search){0});
}

bool next_is_own_code(word address)
{
    return extent_has(own_module, address);
}

bool next_is_nested(word address)
{
    for (int entry = 0; entry < ENTRY_mmap; entry++) {
        const struct next *next = &nexts[entry];
        bool is_uncounted = entry == ENTRY_strdup || entry == ENTRY_strndup;

        if (next->is_in_allocator ? extent_has(next->module, address)
                                  : !is_uncounted && extent_has(next->code, address))
            return true;
    }
    return next_is_own_code(address);
}

/* The C libraries make their own mappings without a call that could be interposed. */
bool next_is_allocator(word address)
{
    return (next_is_bypassed && extent_has(program, address)) ||
           extent_has(nexts[ENTRY_malloc].module, address) ||
           extent_has(nexts[ENTRY_mallocx].module, address) ||
           extent_has(nexts[ENTRY_tc_malloc].module, address) ||
           extent_has(nexts[ENTRY_mi_malloc].module, address) || next_is_nested(address);
}

struct late_search {
    const char *name;
    word caller;
    word function;
};

static bool take_late(const struct module *module, void *context)
{
    struct late_search *search = context;
    word function = module_find(module, search->name).start;
    bool is_callers = extent_has(module->extent, search->caller);

    if (!function || module_find(module, "cbpfprof_heap_alloc").start)
        return false;
    if (is_callers || !search->function)
        search->function = function;
    return is_callers;
}

entry_function *next_find_late(enum entry entry, word caller)
{
    word key = (caller >> 12) * ENTRY_COUNT + entry;
    struct late *late = &lates[key % LATE_SLOTS];
    word sequence = __atomic_load_n(&late->sequence, __ATOMIC_ACQUIRE);
    word unloads_now = LOAD(unloads), function = LOAD(late->function);
    bool is_known = LOAD(late->key) == key && LOAD(late->unloads) == unloads_now;

    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (is_known && !(sequence & 1) && LOAD(late->sequence) == sequence)
        return (entry_function *)function;

    struct late_search search = {names[entry], caller, 0};

    modules_visit(take_late, &search);
    if (!(sequence & 1) && __atomic_compare_exchange_n(&late->sequence, &sequence, sequence + 1,
                                                       false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
        __atomic_thread_fence(__ATOMIC_RELEASE);
        STORE(late->key, key);
        STORE(late->unloads, unloads_now);
        STORE(late->function, search.function);
        __atomic_store_n(&late->sequence, sequence + 2, __ATOMIC_RELEASE);
    }
    return (entry_function *)search.function;
}

EXPORTED int interposed_dlclose(word handle) __asm__("dlclose");

int interposed_dlclose(word handle)
{
    entry_function *next = (entry_function *)nexts[ENTRY_dlclose].code.start;

    if (!next)
        next = next_find_late(ENTRY_dlclose, 0);

    int result = next ? (int)next(handle, 0, 0, 0) : -1;

    __atomic_fetch_add(&unloads, 1, __ATOMIC_SEQ_CST);
    return result;
}

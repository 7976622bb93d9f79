#include "next.h"

#define ENTRY_NAME(name, ...) #name,
static const char *const names[] = {ENTRIES(ENTRY_NAME) OTHER_ENTRIES(ENTRY_NAME)};

struct next nexts[ENTRY_COUNT];
bool next_is_bypassed;
struct extent next_go_module;

static struct extent own_module, program;
static bool follows_a_copy;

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
    if (module_find(module, "cbpfprof_heap_alloc").start) {
        follows_a_copy |= !search->is_past_us;
        return false;
    }
    if (!search->is_past_us)
        return false;
    for (int entry = 0; entry < ENTRY_COUNT; entry++) {
        struct extent code =
            nexts[entry].code.start ? (struct extent){0} : module_find(module, names[entry]);

        /* Another thread may have redirected the symbol meanwhile. */
        if (code.start && !next_is_own_code(code.start))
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

bool next_is_in_charge(void)
{
    return !next_is_bypassed && !follows_a_copy;
}

const char *next_name(enum entry entry)
{
    return names[entry];
}

#include "symbolize/alloc/alloc_names.h"

#include <string.h>

#include "arch/arch.h"
#include "base/memory.h"
#include "base/text.h"

/* Arguments count from 1, and 0 is none. Names are separated by blanks. Redis adds those that end
 * in "_with_usize" to its jemalloc. */
static const struct family {
    enum alloc_call call;
    uint8_t pointer, size, count;
    const char *names;
} families[] = {
    {API_ALLOCATE, 0, 1, 0,
     "malloc valloc pvalloc mallocx tc_malloc_skip_new_handler tc_new tc_new_nothrow "
     "tc_new_aligned tc_new_aligned_nothrow tc_newarray tc_newarray_nothrow tc_newarray_aligned "
     "tc_newarray_aligned_nothrow mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned "
     "mi_zalloc_aligned mi_malloc_aligned_at mi_zalloc_aligned_at mi_new mi_new_nothrow "
     "mi_new_aligned mi_new_aligned_nothrow malloc_with_usize"},
    {API_ALLOCATE, 0, 2, 0, "aligned_alloc memalign"},
    {API_ALLOCATE, 0, 2, 1,
     "calloc mi_mallocn mi_calloc_aligned mi_calloc_aligned_at mi_new_n calloc_with_usize"},
    {API_ALLOCATE_INTO, 1, 3, 0, "posix_memalign"},
    {API_REALLOCATE, 1, 2, 0,
     "realloc rallocx mi_reallocf mi_rezalloc mi_realloc_aligned mi_realloc_aligned_at "
     "mi_rezalloc_aligned mi_rezalloc_aligned_at mi_new_realloc realloc_with_usize"},
    {API_REALLOCATE, 1, 3, 2,
     "reallocarray mi_reallocn mi_recalloc mi_recalloc_aligned mi_recalloc_aligned_at "
     "mi_new_reallocn"},
    {API_FREE, 1, 0, 0,
     "free cfree free_sized free_aligned_sized dallocx sdallocx sdallocx_noflags mi_free_size "
     "mi_free_aligned mi_free_size_aligned tc_delete tc_delete_nothrow tc_delete_sized "
     "tc_delete_aligned tc_delete_aligned_nothrow tc_delete_sized_aligned tc_deletearray "
     "tc_deletearray_nothrow tc_deletearray_sized tc_deletearray_aligned "
     "tc_deletearray_aligned_nothrow tc_deletearray_sized_aligned free_with_usize"},
    {API_MAP, 1, 2, 0, "mmap mmap64"},
    {API_UNMAP, 1, 2, 0, "munmap"},
    {API_REMAP, 1, 3, 0, "mremap"},
    {API_JUMP_OUT, 0, 0, 0, "longjmp _longjmp siglongjmp __longjmp_chk"},
    {API_THROW, 0, 0, 0, "_Unwind_RaiseException"},
};

/* Rust's crates link jemalloc with "_rjem_". Its hidden functions get "je_", some of them twice. */
static const char *const prefixes[] = {"_rjem_je_je_", "_rjem_je_", "_rjem_", "je_je_",
                                       "je_",          "tc_",       "mi_"};

static bool is_among(const char *name, const char *names)
{
    size_t len = strlen(name);

    for (const char *at = names; len && (at = strstr(at, name)); at++) {
        if ((at == names || at[-1] == ' ') && (!at[len] || at[len] == ' '))
            return true;
    }
    return false;
}

static const char *without_prefix(const char *symbol)
{
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        if (text_starts_with(symbol, prefixes[i]))
            return symbol + strlen(prefixes[i]);
    }
    return symbol;
}

static uint8_t register_of(uint8_t argument)
{
    return argument ? (uint8_t)arch_argument_register(argument - 1u) : ALLOC_NO_REGISTER;
}

static struct alloc_entry entry_of(struct family family)
{
    return (struct alloc_entry){.call = (uint8_t)family.call,
                                .pointer = register_of(family.pointer),
                                .size = register_of(family.size),
                                .count = register_of(family.count)};
}

/* The standard's global operators, and not the placement forms. */
static bool is_operator(const char *symbol, const char *starts, size_t start_len)
{
    char start[8] = "";

    if (!text_starts_with(symbol, "_Z") || strnlen(symbol, start_len) < start_len)
        return false;
    memcpy(start, symbol, start_len);
    return is_among(start, starts) &&
           (!symbol[start_len] ||
            is_among(symbol + start_len, "m RKSt9nothrow_t St11align_val_t mSt11align_val_t "
                                         "St11align_val_tRKSt9nothrow_t"));
}

struct alloc_name alloc_name_find(const char *symbol)
{
    const char *bare = without_prefix(symbol);

    if (is_operator(symbol, "_Znwm _Znam", strlen("_Znwm")))
        return (struct alloc_name){entry_of((struct family){API_ALLOCATE, .size = 1}), true};
    if (is_operator(symbol, "_ZdlPv _ZdaPv", strlen("_ZdlPv")))
        return (struct alloc_name){entry_of((struct family){API_FREE, .pointer = 1}), true};
    for (size_t i = 0; !strchr(symbol, ' ') && i < ARRAY_LEN(families); i++) {
        if (is_among(symbol, families[i].names) ||
            (bare != symbol && families[i].call <= API_FREE && is_among(bare, families[i].names)))
            return (struct alloc_name){entry_of(families[i]), false};
    }
    return (struct alloc_name){0};
}

bool alloc_name_is_of_replacement(const char *symbol)
{
    const char *bare = without_prefix(symbol);

    return !strcmp(bare, "mallocx") || (bare != symbol && is_among(bare, "malloc free"));
}

bool alloc_name_returns_first_argument(const char *symbol)
{
    return is_among(symbol, "memset memcpy memmove");
}

bool alloc_name_is_slow_free(const char *symbol)
{
    return is_among(without_prefix(symbol), "free_default sdallocx_default");
}

/* The functions that the library interposes.
 *
 * All take at most four integer arguments, here called a to d, and return at most one. A row is
 * X(name, shape, the size that is asked for, flags). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uintptr_t word;
typedef word entry_function(word a, word b, word c, word d);

enum shape {
    SHAPE_BLOCK,  /* returns a new block */
    SHAPE_STORE,  /* stores a new block at `a`, and returns 0 */
    SHAPE_TEXT,   /* returns a copy of the string at `a` */
    SHAPE_RESIZE, /* takes the block `a`, and returns its successor */
    SHAPE_FREE,   /* takes the block `a` */
};

enum entry_flag {
    ONE_PATH = 1,     /* it calls the same functions whatever its arguments are */
    ALWAYS_FREES = 2, /* also when it fails */
    RETURNS_SIZE = 4, /* it resizes in place */
};

static inline word product(word count, word size)
{
    word total;

    return __builtin_mul_overflow(count, size, &total) ? UINTPTR_MAX : total;
}

static inline word text_size(word text, word max_len)
{
    word len = 0;

    while (text && len < max_len && ((const char *)text)[len])
        len++;
    return len + 1;
}

/* clang-format off */
/* Every C library has these. */
#define EXPORTED_ENTRIES(X)                                                                        \
    X(malloc,             BLOCK,  a,                ONE_PATH)                                      \
    X(calloc,             BLOCK,  product(a, b),    0)                                             \
    X(aligned_alloc,      BLOCK,  b,                0)                                             \
    X(memalign,           BLOCK,  b,                0)                                             \
    X(valloc,             BLOCK,  a,                0)                                             \
    X(posix_memalign,     STORE,  c,                0)                                             \
    X(strdup,             TEXT,   text_size(a, ~0), 0)                                             \
    X(strndup,            TEXT,   text_size(a, b),  0)                                             \
    X(realloc,            RESIZE, b,                0)                                             \
    X(free,               FREE,   0,                0)

#define C_ENTRIES(X)                                                                               \
    X(pvalloc,            BLOCK,  a,                0)                                             \
    X(reallocarray,       RESIZE, product(b, c),    0)                                             \
    X(reallocf,           RESIZE, b,                ALWAYS_FREES)                                  \
    X(cfree,              FREE,   0,                0)                                             \
    X(free_sized,         FREE,   0,                0)                                             \
    X(free_aligned_sized, FREE,   0,                0)

#define CXX_ENTRIES(X, new, delete)                                                                \
    X(new##m,                                  BLOCK,  a,                ONE_PATH)                 \
    X(new##mRKSt9nothrow_t,                    BLOCK,  a,                0)                        \
    X(new##mSt11align_val_t,                   BLOCK,  a,                0)                        \
    X(new##mSt11align_val_tRKSt9nothrow_t,     BLOCK,  a,                0)                        \
    X(delete##Pv,                              FREE,   0,                0)                        \
    X(delete##Pvm,                             FREE,   0,                0)                        \
    X(delete##PvRKSt9nothrow_t,                FREE,   0,                0)                        \
    X(delete##PvSt11align_val_t,               FREE,   0,                0)                        \
    X(delete##PvmSt11align_val_t,              FREE,   0,                0)                        \
    X(delete##PvSt11align_val_tRKSt9nothrow_t, FREE,   0,                0)

#define JEMALLOC_ENTRIES(X)                                                                        \
    X(mallocx,  BLOCK,  a,                0)                                                       \
    X(rallocx,  RESIZE, b,                0)                                                       \
    X(xallocx,  RESIZE, b,                RETURNS_SIZE)                                            \
    X(dallocx,  FREE,   0,                0)                                                       \
    X(sdallocx, FREE,   0,                0)

#define TCMALLOC_CXX_ENTRIES(X, new, delete)                                                       \
    X(new,                      BLOCK,  a,                0)                                       \
    X(new##_nothrow,            BLOCK,  a,                0)                                       \
    X(new##_aligned,            BLOCK,  a,                0)                                       \
    X(new##_aligned_nothrow,    BLOCK,  a,                0)                                       \
    X(delete,                   FREE,   0,                0)                                       \
    X(delete##_sized,           FREE,   0,                0)                                       \
    X(delete##_nothrow,         FREE,   0,                0)                                       \
    X(delete##_aligned,         FREE,   0,                0)                                       \
    X(delete##_sized_aligned,   FREE,   0,                0)                                       \
    X(delete##_aligned_nothrow, FREE,   0,                0)

#define TCMALLOC_ENTRIES(X)                                                                        \
    X(tc_malloc,                  BLOCK,  a,                ONE_PATH)                              \
    X(tc_malloc_skip_new_handler, BLOCK,  a,                0)                                     \
    X(tc_calloc,                  BLOCK,  product(a, b),    0)                                     \
    X(tc_memalign,                BLOCK,  b,                0)                                     \
    X(tc_valloc,                  BLOCK,  a,                0)                                     \
    X(tc_pvalloc,                 BLOCK,  a,                0)                                     \
    X(tc_posix_memalign,          STORE,  c,                0)                                     \
    X(tc_realloc,                 RESIZE, b,                0)                                     \
    X(tc_free,                    FREE,   0,                0)                                     \
    X(tc_cfree,                   FREE,   0,                0)                                     \
    X(tc_free_sized,              FREE,   0,                0)                                     \
    TCMALLOC_CXX_ENTRIES(X, tc_new, tc_delete)                                                     \
    TCMALLOC_CXX_ENTRIES(X, tc_newarray, tc_deletearray)

/* The mi_heap_ functions are left out: mi_heap_destroy frees their blocks without a call for each,
 * so they would look like leaks. */
#define MIMALLOC_ENTRIES(X)                                                                        \
    X(mi_malloc,              BLOCK,  a,                ONE_PATH)                                  \
    X(mi_malloc_small,        BLOCK,  a,                0)                                         \
    X(mi_zalloc,              BLOCK,  a,                0)                                         \
    X(mi_zalloc_small,        BLOCK,  a,                0)                                         \
    X(mi_calloc,              BLOCK,  product(a, b),    0)                                         \
    X(mi_mallocn,             BLOCK,  product(a, b),    0)                                         \
    X(mi_malloc_aligned,      BLOCK,  a,                0)                                         \
    X(mi_malloc_aligned_at,   BLOCK,  a,                0)                                         \
    X(mi_zalloc_aligned,      BLOCK,  a,                0)                                         \
    X(mi_zalloc_aligned_at,   BLOCK,  a,                0)                                         \
    X(mi_calloc_aligned,      BLOCK,  product(a, b),    0)                                         \
    X(mi_calloc_aligned_at,   BLOCK,  product(a, b),    0)                                         \
    X(mi_aligned_alloc,       BLOCK,  b,                0)                                         \
    X(mi_memalign,            BLOCK,  b,                0)                                         \
    X(mi_valloc,              BLOCK,  a,                0)                                         \
    X(mi_pvalloc,             BLOCK,  a,                0)                                         \
    X(mi_new,                 BLOCK,  a,                0)                                         \
    X(mi_new_n,               BLOCK,  product(a, b),    0)                                         \
    X(mi_new_nothrow,         BLOCK,  a,                0)                                         \
    X(mi_new_aligned,         BLOCK,  a,                0)                                         \
    X(mi_new_aligned_nothrow, BLOCK,  a,                0)                                         \
    X(mi_posix_memalign,      STORE,  c,                0)                                         \
    X(mi_strdup,              TEXT,   text_size(a, ~0), 0)                                         \
    X(mi_strndup,             TEXT,   text_size(a, b),  0)                                         \
    X(mi_realloc,             RESIZE, b,                0)                                         \
    X(mi_reallocn,            RESIZE, product(b, c),    0)                                         \
    X(mi_reallocarray,        RESIZE, product(b, c),    0)                                         \
    X(mi_reallocf,            RESIZE, b,                ALWAYS_FREES)                              \
    X(mi_rezalloc,            RESIZE, b,                0)                                         \
    X(mi_recalloc,            RESIZE, product(b, c),    0)                                         \
    X(mi_realloc_aligned,     RESIZE, b,                0)                                         \
    X(mi_realloc_aligned_at,  RESIZE, b,                0)                                         \
    X(mi_rezalloc_aligned,    RESIZE, b,                0)                                         \
    X(mi_recalloc_aligned,    RESIZE, product(b, c),    0)                                         \
    X(mi_new_realloc,         RESIZE, b,                0)                                         \
    X(mi_new_reallocn,        RESIZE, product(b, c),    0)                                         \
    X(mi_expand,              RESIZE, b,                0)                                         \
    X(mi_free,                FREE,   0,                0)                                         \
    X(mi_cfree,               FREE,   0,                0)                                         \
    X(mi_free_size,           FREE,   0,                0)                                         \
    X(mi_free_aligned,        FREE,   0,                0)                                         \
    X(mi_free_size_aligned,   FREE,   0,                0)

#define FIRST_REDIRECTED_ENTRY ENTRY_pvalloc

/* All but the first group are reached through redirect.h alone. */
#define ENTRIES(X)                                                                                 \
    EXPORTED_ENTRIES(X) C_ENTRIES(X) CXX_ENTRIES(X, _Znw, _Zdl) CXX_ENTRIES(X, _Zna, _Zda)         \
    JEMALLOC_ENTRIES(X) TCMALLOC_ENTRIES(X) MIMALLOC_ENTRIES(X)

/* These have code of their own. */
#define OTHER_ENTRIES(X) X(mmap) X(mmap64) X(munmap) X(mremap)

#define ENTRY_ID(name, ...) ENTRY_##name,
enum entry {
    ENTRIES(ENTRY_ID)
    OTHER_ENTRIES(ENTRY_ID)
    ENTRY_COUNT
};
/* clang-format on */

/* What one call asks for. */
struct request {
    enum shape shape;
    unsigned flags;
    word size;
};

static inline struct request request_of(enum entry entry, word a, word b, word c)
{
#define ENTRY_CASE(name, shape, size, flags)                                                       \
    case ENTRY_##name:                                                                             \
        return (struct request){SHAPE_##shape, flags, size};

    switch (entry) {
        ENTRIES(ENTRY_CASE) /* NOLINT(bugprone-branch-clone) */
    default:
        return (struct request){0};
    }
}

#define EXPORTED __attribute__((visibility("default")))
#define EXPORT_INTERPOSER(name, ...)                                                               \
    EXPORTED __typeof__(interposed_##name) exported_##name __asm__(#name)                          \
        __attribute__((alias("interposed_" #name)));
#define CALLER ((word)__builtin_return_address(0))
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)

/* Never a tail call, so the callee's return address lies in this library. */
static inline word call_guarded(entry_function *function, word a, word b, word c, word d)
{
    word result = function(a, b, c, d);

    __asm__ volatile("" : "+r"(result));
    return result;
}

/* A typed growable array. A zeroed one is empty. Growing moves the items. */
#pragma once

#include <stddef.h>

#include "base/memory.h"

#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t len;                                                                                \
        size_t capacity;                                                                           \
    }

/* Frees the array, not what its items point to. `items` is the first member. */
#define AUTO_VEC AUTO_FREE

#define VEC_ITEM_SIZE(vec) sizeof(__typeof__(*(vec)->items))

/* Makes room for `extra` more items. */
#define VEC_RESERVE(vec, extra)                                                                    \
    ((vec)->items =                                                                                \
         vec_grow((vec)->items, &(vec)->capacity, (vec)->len + (extra), VEC_ITEM_SIZE(vec)))

#define VEC_PUSH(vec, ...)                                                                         \
    do {                                                                                           \
        __typeof__(*(vec)->items) pushed_ = __VA_ARGS__;                                           \
        if ((vec)->len == (vec)->capacity)                                                         \
            VEC_RESERVE(vec, 1);                                                                   \
        (vec)->items[(vec)->len++] = pushed_;                                                      \
    } while (0)

#define VEC_APPEND(vec, source, count)                                                             \
    do {                                                                                           \
        size_t appended_ = (count);                                                                \
        if (appended_) {                                                                           \
            VEC_RESERVE(vec, appended_);                                                           \
            __builtin_memcpy((vec)->items + (vec)->len, source, VEC_ITEM_SIZE(vec) * appended_);   \
            (vec)->len += appended_;                                                               \
        }                                                                                          \
    } while (0)

#define VEC_SORT(vec, compare) vec_sort((vec)->items, (vec)->len, VEC_ITEM_SIZE(vec), compare)

#define VEC_FREE(vec)                                                                              \
    do {                                                                                           \
        free_by_reference(&(vec)->items);                                                          \
        (vec)->items = NULL;                                                                       \
        (vec)->len = (vec)->capacity = 0;                                                          \
    } while (0)

/* `item` points to each item in turn. */
#define VEC_FOR_EACH(item, vec)                                                                    \
    for (__typeof__(*(vec)->items) *item = (vec)->items; item && item < (vec)->items + (vec)->len; \
         item++)

/* The result of a qsort comparison of two numbers. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

__attribute__((returns_nonnull)) void *vec_grow(void *items, size_t *capacity, size_t needed,
                                                size_t item_size);
void vec_sort(void *items, size_t len, size_t item_size,
              int (*compare)(const void *, const void *));

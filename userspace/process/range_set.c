#include "process/range_set.h"

#include <string.h>

#define BLOCK_MAX_RANGES 256

#define INSERT_AT(vec, index, item)                                                                \
    do {                                                                                           \
        VEC_RESERVE(vec, 1);                                                                       \
        memmove((vec)->items + (index) + 1, (vec)->items + (index),                                \
                ((vec)->len++ - (index)) * VEC_ITEM_SIZE(vec));                                    \
        (vec)->items[index] = (item);                                                              \
    } while (0)

#define REMOVE_AT(vec, index)                                                                      \
    memmove((vec)->items + (index), (vec)->items + (index) + 1,                                    \
            (--(vec)->len - (index)) * VEC_ITEM_SIZE(vec))

/* The first block that ends after `address`, or else the last. */
static size_t find_block(const struct range_set *set, uint64_t address)
{
    size_t low = 0;

    for (size_t high = set->blocks.len - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct mapped_ranges *block = &set->blocks.items[middle];

        if (block->items[block->len - 1].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The first range that ends after `address`, or else the block's length. */
static size_t find_in_block(const struct mapped_ranges *block, uint64_t address)
{
    size_t low = 0;

    for (size_t high = block->len; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (block->items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct mapped_range *range_set_from(const struct range_set *set, uint64_t address)
{
    if (!set->len)
        return NULL;

    const struct mapped_ranges *block = &set->blocks.items[find_block(set, address)];
    size_t index = find_in_block(block, address);

    return index < block->len ? &block->items[index] : NULL;
}

void range_set_insert(struct range_set *set, struct mapped_range range)
{
    if (!set->len++)
        VEC_PUSH(&set->blocks, {0});

    size_t number = find_block(set, range.start);
    struct mapped_ranges *block = &set->blocks.items[number];
    size_t index = find_in_block(block, range.start);
    struct mapped_ranges upper = {0};

    INSERT_AT(block, index, range);
    if (block->len < BLOCK_MAX_RANGES)
        return;
    block->len = BLOCK_MAX_RANGES / 2;
    VEC_APPEND(&upper, block->items + block->len, BLOCK_MAX_RANGES / 2);
    INSERT_AT(&set->blocks, number + 1, upper);
}

struct mapped_range range_set_remove(struct range_set *set, uint64_t start)
{
    size_t number = find_block(set, start);
    struct mapped_ranges *block = &set->blocks.items[number];
    size_t index = find_in_block(block, start);
    struct mapped_range range = block->items[index];

    set->len--;
    REMOVE_AT(block, index);
    if (!block->len) {
        VEC_FREE(block);
        REMOVE_AT(&set->blocks, number);
    }
    return range;
}

void range_set_free(struct range_set *set)
{
    VEC_FOR_EACH(block, &set->blocks)
        VEC_FREE(block);
    VEC_FREE(&set->blocks);
    set->len = 0;
}

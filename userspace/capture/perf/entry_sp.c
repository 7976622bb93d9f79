#include "capture/perf/entry_sp.h"

#include <elf.h>
#include <string.h>

#include "abi/stack_copy.h"

#define USER_HZ 100
#define AUXILIARY_MAX_TYPE 64

static uint64_t word_at(struct span stack, size_t index)
{
    uint64_t word;

    memcpy(&word, stack.data + index * sizeof(word), sizeof(word));
    return word;
}

/* Goes down from a pair of the auxiliary vector to argc. */
static uint64_t find_argc(struct span stack, uint64_t address, size_t index)
{
    uint64_t vector = address + index * sizeof(uint64_t);

    while (index >= 2 && word_at(stack, index - 2) - 1 < AUXILIARY_MAX_TYPE)
        index -= 2;
    /* The strings lie above the vector. A zero ends envp, and may stand in for part of it. */
    for (uint64_t pointers = 0; index--;) {
        uint64_t word = word_at(stack, index);

        if (word && word == pointers)
            return address + index * sizeof(uint64_t);
        if (word && word - vector >= STACK_MAX_BYTES)
            break;
        pointers = word ? pointers + 1 : 0;
    }
    return 0;
}

uint64_t entry_sp_find(struct span stack, uint64_t address)
{
    /* Every kernel writes these two pairs in a row. */
    for (size_t index = 0; index + 4 <= stack.len / sizeof(uint64_t); index++) {
        if (word_at(stack, index) == AT_PAGESZ && word_at(stack, index + 2) == AT_CLKTCK &&
            word_at(stack, index + 3) == USER_HZ)
            return find_argc(stack, address, index);
    }
    return 0;
}

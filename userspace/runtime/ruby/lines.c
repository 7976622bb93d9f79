/* A table has an entry for each run of instructions on one line, and a bit for each word of code at
 * which a run starts. So a word's entry is given by its rank: the number of set bits up to it. The
 * ranks of the first words are listed, and those of the rest counted in blocks (iseq.c). */
#include "runtime/ruby/lines.h"

#define ENTRY_BYTES 12
#define LISTED_RANKS 54
#define RANKS_PER_WORD 9
#define RANK_BITS 7
#define BLOCK_BITS 512
#define BLOCK_RANK_BITS 9

struct table {
    uint64_t entries;
    uint64_t positions;
    uint32_t count;
    uint64_t index;
};

struct block {
    uint32_t rank;       /* before the block */
    uint64_t word_ranks; /* within it, before each word but the first */
    uint64_t bits[BLOCK_BITS / 64];
};

static uint64_t field(uint64_t word, uint64_t index, unsigned bits)
{
    return word >> index * bits & ((1U << bits) - 1);
}

/* Or 0. */
static uint64_t find_rank(struct target_memory *memory, uint64_t ranks, uint64_t index)
{
    struct block block;

    if (index < LISTED_RANKS)
        return field(target_u64(memory, ranks + index / RANKS_PER_WORD * sizeof(uint64_t)),
                     index % RANKS_PER_WORD, RANK_BITS);
    index -= LISTED_RANKS;
    ranks += LISTED_RANKS / RANKS_PER_WORD * sizeof(uint64_t);
    if (!target_read(memory, ranks + index / BLOCK_BITS * sizeof(block), &block, sizeof(block)))
        return 0;

    uint64_t word = index % BLOCK_BITS / 64;

    return block.rank + (word ? field(block.word_ranks, word - 1, BLOCK_RANK_BITS) : 0) +
           (uint64_t)__builtin_popcountll(block.bits[word] << (63 - index % 64));
}

uint32_t ruby_line_at(struct target_memory *memory, uint64_t table, uint64_t index)
{
    struct table lines;

    if (!target_read(memory, table, &lines, sizeof(lines)))
        return 0;

    uint64_t rank = lines.count > 1 ? find_rank(memory, lines.index, index) : 1;

    if (!rank || rank > lines.count)
        return 0;

    uint32_t line = target_u32(memory, lines.entries + (rank - 1) * ENTRY_BYTES);

    return line <= INT32_MAX ? line : 0; /* eval may start at a negative one */
}

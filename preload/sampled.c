/* The table has levels, each four times the size of the one before. A block has one bucket in each,
 * and lies in the first that had room. Nothing ever moves, so a search cannot miss a block. */
#include "sampled.h"

#include <sys/mman.h>

#include "system_call.h"

#define BUCKET_SLOTS 8
#define FIRST_LEVEL_BITS 10
#define LEVEL_COUNT 10
#define STUCK UINT8_MAX /* a counter that gets here stays */

uint8_t sampled_counters[1 << SAMPLED_COUNTER_BITS];

static word first_level[BUCKET_SLOTS << FIRST_LEVEL_BITS] __attribute__((aligned(64)));
static word *levels[LEVEL_COUNT] = {first_level};
static bool has_overflowed;

static unsigned level_bits(unsigned level)
{
    return FIRST_LEVEL_BITS + 2 * level;
}

static word *bucket_of(word block, unsigned level)
{
    word *slots = __atomic_load_n(&levels[level], __ATOMIC_ACQUIRE);
    uint64_t hash = block * 0x9e3779b97f4a7c15ULL;

    hash = (hash ^ hash >> 32) * (0xd6e8feb86659fd93ULL + 2 * (uint64_t)level);
    return slots ? slots + (hash >> (64 - level_bits(level))) * BUCKET_SLOTS : 0;
}

static void add_level(unsigned level)
{
    word size = sizeof(word) * BUCKET_SLOTS << level_bits(level), *none = 0;
    word slots = system_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, (word)-1, 0);

    if (!system_call_has_failed(slots) &&
        !__atomic_compare_exchange_n(&levels[level], &none, (word *)slots, false, __ATOMIC_RELEASE,
                                     __ATOMIC_RELAXED))
        system_call(SYS_munmap, slots, size, 0, 0, 0, 0);
}

static word *find(word block)
{
    word *bucket;

    for (unsigned level = 0; level < LEVEL_COUNT && (bucket = bucket_of(block, level)); level++) {
        for (int i = 0; i < BUCKET_SLOTS; i++) {
            if (LOAD(bucket[i]) == block)
                return &bucket[i];
        }
    }
    return 0;
}

static bool insert(word block)
{
    for (unsigned level = 0; level < LEVEL_COUNT; level++) {
        if (!LOAD(levels[level]))
            add_level(level);

        word *bucket = bucket_of(block, level);

        if (!bucket)
            break;
        for (int i = 0; i < BUCKET_SLOTS; i++) {
            word empty = 0;

            if (!LOAD(bucket[i]) && __atomic_compare_exchange_n(&bucket[i], &empty, block, false,
                                                                __ATOMIC_RELAXED, __ATOMIC_RELAXED))
                return true;
        }
    }
    return false;
}

static void count(word block, int change)
{
    uint8_t *counter = sampled_counter(block), seen = LOAD(*counter);

    while (seen != STUCK && !__atomic_compare_exchange_n(counter, &seen, (uint8_t)(seen + change),
                                                         true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}

void sampled_add(word block)
{
    /* It is there already where a function that we do not interpose has freed it. */
    if (sampled_may_have(block) && find(block))
        return;
    if (insert(block)) {
        count(block, 1);
        return;
    }
    STORE(has_overflowed, true);
    STORE(*sampled_counter(block), STUCK);
}

bool sampled_remove(word block)
{
    if (!block || !sampled_may_have(block))
        return false;

    word *slot = find(block), expected = block;

    if (!slot ||
        !__atomic_compare_exchange_n(slot, &expected, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return LOAD(has_overflowed) && LOAD(*sampled_counter(block)) == STUCK;
    count(block, -1);
    return true;
}

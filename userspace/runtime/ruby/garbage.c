#include "runtime/ruby/garbage.h"

#include <sys/param.h>

#define WORD_BITS 64
#define SLOT_UNIT_BYTES 40 /* each has a bit in a page's bitmaps */

/* A page starts with the address of its record. The record has flags, then the address of the first
 * slot and three more words, and then bitmaps, of which the second has the marks. */
#define RECORD_FLAGS 12
#define RECORD_AWAITS_SWEEP 1
#define RECORD_START_TO_BITMAPS (4 * sizeof(uint64_t))
#define RECORD_MAX_BYTES 512
#define FIRST_SLOT_MAX_OFFSET 1024

bool ruby_is_garbage(const struct ruby_release *release, struct target_memory *memory,
                     uint64_t object)
{
    uint64_t page_bytes = UINT64_C(1) << release->page_bits;
    uint64_t page = object - object % page_bytes;
    uint64_t bit = (object - page) / SLOT_UNIT_BYTES;
    size_t marks = (release->page_start + RECORD_START_TO_BITMAPS) / sizeof(uint64_t) +
                   howmany(howmany(page_bytes, SLOT_UNIT_BYTES), WORD_BITS);
    size_t word = marks + bit / WORD_BITS;
    uint64_t record[RECORD_MAX_BYTES / sizeof(uint64_t)];

    if (!target_read(memory, target_u64(memory, page), record, (word + 1) * sizeof(*record)) ||
        record[release->page_start / sizeof(*record)] - page >= FIRST_SLOT_MAX_OFFSET)
        return false;
    return (((const uint8_t *)record)[RECORD_FLAGS] & RECORD_AWAITS_SWEEP) &&
           !(record[word] >> bit % WORD_BITS & 1);
}

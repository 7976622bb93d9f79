/* CPython files each thread's state under a key of the C library, or from 3.15 in a thread-local
 * variable. Neither says where that is, but it is the same place in every thread. */
#include "runtime/python/slot.h"

#include "base/memory.h"
#include "runtime/python/machine.h"

/* A state that was made for a new thread bears its maker's id until that thread runs. */
#define THREADS_TRIED 4

/* How many words are searched: from a pthread_t for keys, and from the thread pointer. */
#define KEY_WORDS 192
#define THREAD_LOCAL_WORDS 512

/* The first block of thread-local variables follows two words, and padding to its alignment. */
#define FIRST_BLOCK_MIN_BYTES 16
#define FIRST_BLOCK_MAX_BYTES 256

/* The address of the nearest word on one side of `start` that holds `thread`, or 0. The side is
 * read in parts, since its far end may be unmapped. */
static uint64_t find_word(struct target_memory *memory, uint64_t start, int64_t direction,
                          int64_t word_count, uint64_t thread)
{
    uint64_t words[64];
    const int64_t part = ARRAY_LEN(words);

    for (int64_t done = 0; done < word_count; done += part) {
        uint64_t first = start + (uint64_t)(direction > 0 ? done : -done - part) * sizeof(*words);

        if (!target_read(memory, first, words, sizeof(words)))
            break;
        for (int64_t step = 0; step < part; step++) {
            int64_t i = direction > 0 ? step : part - 1 - step;

            if (words[i] == thread)
                return first + (uint64_t)i * sizeof(*words);
        }
    }
    return 0;
}

/* Where the two differ, glibc's thread pointer is known by its first word. That leads to the vector
 * of thread-local blocks, whose first entry leads back to just above it. Returns 0 otherwise. */
static uint64_t find_thread_pointer(struct target_memory *memory, uint64_t pthread)
{
    const uint64_t entry_bytes = 2 * sizeof(uint64_t);

    if (!PYTHON_PTHREAD_MAX_BYTES)
        return pthread;
    for (uint64_t pointer = pthread; python_is_thread(pthread, pointer); pointer += entry_bytes) {
        uint64_t vector = target_u64(memory, pointer + ARCH_GLIBC_DTV_OFFSET);

        /* That skips the record's numbers, and its pointers back into itself. */
        if (vector < UINT16_MAX || vector % entry_bytes || vector - pthread < pointer - pthread)
            continue;

        uint64_t distance = target_u64(memory, vector + entry_bytes) - pointer;

        if (distance >= FIRST_BLOCK_MIN_BYTES && distance <= FIRST_BLOCK_MAX_BYTES)
            return pointer;
    }
    return 0;
}

int64_t python_learn_slot(struct target_memory *memory, const struct python_offsets *at,
                          uint64_t thread)
{
    for (int tried = 0; thread && tried < THREADS_TRIED; tried++) {
        uint64_t pthread = target_u64(memory, thread + at->thread_id);
        uint64_t pointer = pthread ? find_thread_pointer(memory, pthread) : 0;
        uint64_t slot = pointer ? find_word(memory, pthread, 1, KEY_WORDS, thread) : 0;

        if (pointer && !slot)
            slot = find_word(memory, pointer, PYTHON_THREAD_LOCALS_DIRECTION, THREAD_LOCAL_WORDS,
                             thread);
        if (slot)
            return (int64_t)(slot - pointer);
        thread = target_u64(memory, thread + at->thread_next);
    }
    return 0;
}

/* Calls each function of an allocator a known number of times, between two gates.
 *   alloc_calls calls         every kind of call
 *   alloc_calls race          threads reallocate, and reuse each other's addresses
 *   alloc_calls loop N [DEPTH]  N pairs of malloc and free; prints the nanoseconds of each
 *   alloc_calls load LIBRARY  calls the mi_malloc of a library that it loads after the first gate
 */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

#define TIMES 10
#define RACERS 4
#define PIECE ((size_t)64 << 10) /* a whole number of pages everywhere */

static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2 - 4096;

FRAME static void *by_malloc(size_t size)
{
    return kept = malloc(size);
}

FRAME static void *by_calloc(size_t size)
{
    return kept = calloc(4, size / 4);
}

FRAME static void *by_aligned_alloc(size_t size)
{
    return kept = aligned_alloc(64, size);
}

FRAME static void *by_memalign(size_t size)
{
    return kept = memalign(256, size);
}

FRAME static void *by_posix_memalign(size_t size)
{
    void *block;

    CHECK(!posix_memalign(&block, 128, size));
    return kept = block;
}

FRAME static void *to_be_grown(void)
{
    return kept = malloc(8);
}

FRAME static void *by_realloc(size_t size)
{
    return kept = realloc(to_be_grown(), size);
}

FRAME static void *by_reallocarray(size_t size)
{
#ifdef LACKS_REALLOCARRAY
    return kept = realloc(NULL, size);
#else
    return kept = reallocarray(NULL, 4, size / 4);
#endif
}

FRAME static void *despite_failure(size_t size)
{
    void *block = kept = malloc(size);

    CHECK(!(kept = realloc(kept, too_much)) && !(kept = calloc(too_much, 8)));
    return block;
}

FRAME static void *to_be_moved(void)
{
    return kept = mmap(NULL, PIECE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

FRAME static void by_mmap(void)
{
    char *range = mmap(NULL, 4 * PIECE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(!munmap(range + PIECE, PIECE));
    kept = mmap(NULL, PIECE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!munmap(mremap(to_be_moved(), PIECE, 16 * PIECE, MREMAP_MAYMOVE), 16 * PIECE));
}

FRAME static void in_child(void)
{
    kept = malloc(777);
    free(kept);
}

static void *free_all(void *blocks)
{
    for (void **block = blocks; *block; block++)
        free(*block);
    return NULL;
}

/* Of each size, one block in ten stays. Another thread frees the large ones. */
static void calls(void)
{
    void *(*const ways[])(size_t) = {by_malloc,         by_calloc,      by_aligned_alloc,
                                     by_memalign,       by_realloc,     by_reallocarray,
                                     by_posix_memalign, despite_failure};
    void *large[2 * TIMES] = {0};
    pthread_t thread;

    for (size_t way = 0; way < sizeof(ways) / sizeof(*ways); way++) {
        for (int i = 0; i < TIMES; i++) {
            void *small = ways[way](64), *medium = ways[way](5120);

            large[i] = ways[way](3 << 20);
            if (i)
                free(small), free(medium);
        }
        CHECK(!pthread_create(&thread, NULL, free_all, large + 1) && !pthread_join(thread, NULL));
    }
    by_mmap();
    if (!fork()) {
        free(large[0]);
        in_child();
        _exit(0);
    }
    wait(NULL);
}

FRAME static void *racer(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        void *block = kept = malloc(2000);

        block = kept = realloc(block, 9000);
        if (i % 100)
            free(block);
    }
    return unused;
}

static void race(void)
{
    pthread_t threads[RACERS];

    for (int i = 0; i < RACERS; i++)
        CHECK(!pthread_create(&threads[i], NULL, racer, NULL));
    for (int i = 0; i < RACERS; i++)
        pthread_join(threads[i], NULL);
}

FRAME static void loop(long pairs, long depth) // NOLINT(misc-no-recursion)
{
    if (depth)
        loop(pairs, depth - 1);
    for (long i = 0; !depth && i < pairs; i++)
        free(by_malloc(16 + 16 * (size_t)(i % 32)));
}

FRAME static void from_library(const char *path)
{
#ifndef IS_STATIC
    void *(*allocate)(size_t) = (void *(*)(size_t))dlsym(dlopen(path, RTLD_NOW), "mi_malloc");

    CHECK(allocate);
    gate();
    kept = allocate(4242);
#endif
}

int main(int argc, char **argv)
{
    gate();
    if (!strcmp(argv[1], "calls")) {
        calls();
    } else if (!strcmp(argv[1], "race")) {
        race();
    } else if (!strcmp(argv[1], "load")) {
        from_library(argv[2]);
    } else {
        long start_us = thread_cpu_us();

        loop(number(argv[2]), argc > 3 ? number(argv[3]) : 0);
        dprintf(STDOUT_FILENO, "%ld\n", (thread_cpu_us() - start_us) * 1000 / number(argv[2]));
    }
    gate();
    return 0;
}

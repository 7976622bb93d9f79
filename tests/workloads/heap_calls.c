/* Calls each allocation function from a function of its own, so that a heap profile has one right
 * answer. `heap_calls MODE [NUMBER]`; main lists the modes. */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SITE __attribute__((noinline, used))
#define CHECK(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))
#define ROUNDS 10
#define CHUNK 65536L

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): blocks are leaked on purpose. */

static void *volatile sink;
static volatile size_t too_much = SIZE_MAX / 2;

static void *kept(void *block)
{
    CHECK(block && block != MAP_FAILED);
    return sink = block;
}

/* Each of these leaves 1000 bytes. */
#define KEEPS(name, call)                                                                          \
    SITE static void *name(void)                                                                   \
    {                                                                                              \
        return kept(call);                                                                         \
    }

static char text[1000];

KEEPS(by_malloc, malloc(1000))
KEEPS(by_calloc, calloc(10, 100))
KEEPS(by_realloc, realloc(kept(malloc(10)), 1000))
KEEPS(by_reallocarray, reallocarray(sink = NULL, 10, 100))
KEEPS(by_aligned_alloc, aligned_alloc(8, 1000))
KEEPS(by_memalign, memalign(256, 1000))
KEEPS(by_valloc, valloc(1000))
KEEPS(by_strdup, strdup(sink = text))

SITE static void *by_posix_memalign(void)
{
    void *block = NULL;

    CHECK(!posix_memalign(&block, 128, 1000));
    return kept(block);
}

SITE static void *by_failed_realloc(void)
{
    void *volatile block = kept(malloc(1000));

    CHECK(!realloc(block, too_much));
    return block;
}

static void *free_it(void *block)
{
    free(block);
    return NULL;
}

static void *mapped(size_t size, int protection)
{
    return kept(mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

SITE static void map_with_hole(void)
{
    CHECK(!munmap((char *)mapped(4 * CHUNK, PROT_READ | PROT_WRITE) + CHUNK, CHUNK));
}

SITE static void map_and_grow(void)
{
    kept(mremap(mapped(CHUNK, PROT_READ | PROT_WRITE), CHUNK, 5 * CHUNK, MREMAP_MAYMOVE));
}

SITE static void map_nothing(void)
{
    char *range = mapped(2 * CHUNK, PROT_READ | PROT_WRITE);

    CHECK(!munmap(range, CHUNK));
    kept(mmap(range + CHUNK, CHUNK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

/* Every site allocates ROUNDS times, and frees all but one of its blocks. */
static void call_all(void)
{
    void *(*const sites[])(void) = {
        by_malloc,   by_calloc, by_realloc, by_reallocarray,   by_aligned_alloc,
        by_memalign, by_valloc, by_strdup,  by_posix_memalign, by_failed_realloc};
    pthread_t thread;

    memset(text, 'x', sizeof(text) - 1);
    for (size_t i = 0; i < sizeof(sites) / sizeof(*sites); i++) {
        sites[i]();
        CHECK(!pthread_create(&thread, NULL, free_it, sites[i]()) && !pthread_join(thread, NULL));
        for (int round = 2; round < ROUNDS; round++)
            free(sites[i]());
    }
    map_with_hole();
    map_and_grow();
    map_nothing();
    errno = EDOM;
    free(kept(malloc(10)));
    CHECK(errno == EDOM);
}

/* An allocator's own functions, by name. */
SITE static void by_own_names(const char *take, const char *give)
{
    void *(*allocate)(size_t, int) = dlsym(RTLD_DEFAULT, take);
    void (*release)(void *, int) = dlsym(RTLD_DEFAULT, give);

    kept(allocate(1000, 0));
    for (int round = 1; round < ROUNDS; round++)
        release(kept(allocate(1000, 0)), 0);
}

KEEPS(small_blocks, malloc(40))
KEEPS(zeroed_blocks, calloc(30, 100))
KEEPS(large_blocks, reallocarray(sink = NULL, 100, 1000))

/* Each of three sites allocates `total` bytes. */
static void mix_sizes(long total)
{
    for (long done = 0; done < total; done += 40) {
        free(small_blocks());
        if (done % 3000 == 0)
            free(zeroed_blocks());
        if (done % 100000 == 0)
            free(large_blocks());
    }
}

/* Each child allocates 1000 bytes, and frees its parent's block. */
static void fork_children(long count)
{
    void *block = by_calloc();

    for (long i = 0; i < count; i++) {
        if (!fork()) {
            by_malloc();
            free(block);
            _exit(0);
        }
        wait(NULL);
    }
}

/* Holds `count` blocks at once, and then frees all but the first. */
static void hold_many(long count)
{
    void **blocks = kept(calloc((size_t)count, sizeof(*blocks)));

    for (long i = 0; i < count; i++)
        blocks[i] = small_blocks();
    for (long i = 1; i < count; i++)
        free(blocks[i]);
}

static volatile sig_atomic_t handled;

SITE static void map_in_handler(int number)
{
    (void)number;
    handled += !munmap(mmap(NULL, CHUNK, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), CHUNK);
}

/* Prints how many signals it has handled. */
static void allocate_among_signals(long count)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = map_in_handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (long i = 0; i < count; i++)
        free(by_malloc());
    signal(SIGALRM, SIG_IGN);
    printf("%d\n", handled);
}

/* Prints the CPU time of one malloc and free, in nanoseconds. */
static void only_allocate(long count)
{
    void *blocks[64] = {0};
    struct timespec start, end;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (long i = 0; i < count; i++) {
        free(blocks[i % 64]);
        sink = blocks[i % 64] = malloc(16 + (size_t)i % 7 * 16);
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    printf("%f\n",
           (double)((end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec) /
               (double)count);
}

/* Leaks 1000 bytes for each line of its input. */
static void serve(void)
{
    char line[16];

    do {
        puts("ready");
        fflush(stdout);
    } while (fgets(line, sizeof(line), stdin) && by_malloc());
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    long number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;

    if (!strcmp(mode, "all"))
        call_all();
    if (!strcmp(mode, "all") && argc == 4)
        by_own_names(argv[2], argv[3]);
    if (!strcmp(mode, "sizes"))
        mix_sizes(number);
    if (!strcmp(mode, "fork"))
        fork_children(number);
    if (!strcmp(mode, "hold"))
        hold_many(number);
    if (!strcmp(mode, "signals"))
        allocate_among_signals(number);
    if (!strcmp(mode, "loop"))
        only_allocate(number);
    if (!strcmp(mode, "serve"))
        serve();
    return 0;
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

/* Holds amounts of memory that are known in advance. The first argument picks the scenario. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define UNIT ((size_t)64 * 1024) /* whole pages of any size */
#define THREADS 8
#define BATCH 256

static void *volatile sink;
static long count;

FRAME static void *keep(size_t size)
{
    return sink = malloc(size);
}

FRAME static void churn(size_t size)
{
    sink = malloc(size);
    free(sink);
}

FRAME static void *keep_large(size_t size)
{
    return sink = malloc(size);
}

FRAME static void *regrow(void *block, size_t size)
{
    return sink = realloc(block, size);
}

static void burst(void)
{
    for (long i = 0; i < count; i++) {
        keep(24);
        churn(100);
    }
}

static void mix(void)
{
    for (long i = 0; i < count; i++) {
        keep(40);
        churn(300);
        if (i % 64 == 0)
            keep_large(3000);
    }
}

static void *shelves[THREADS * BATCH];

/* Each block is freed by whichever thread next uses its shelf. */
static void *pass_on(void *unused)
{
    for (long i = 0; i < count; i++)
        free(__atomic_exchange_n(&shelves[i % (THREADS * BATCH)], keep(48), __ATOMIC_SEQ_CST));
    return unused;
}

static void threads(void)
{
    pthread_t ids[THREADS];

    for (int i = 0; i < THREADS; i++)
        pthread_create(&ids[i], NULL, pass_on, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
}

#define MAP(units)                                                                                 \
    (sink = mmap(NULL, (units)*UNIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))

FRAME static void map_with_hole(void)
{
    munmap((char *)MAP(10) + 2 * UNIT, 3 * UNIT);
}

FRAME static void map_and_unmap(void)
{
    munmap(MAP(4), 4 * UNIT);
}

FRAME static void map_and_grow(void)
{
    sink = mremap(MAP(2), 2 * UNIT, 50 * UNIT, MREMAP_MAYMOVE);
}

static void changes(void)
{
    map_with_hole();
    map_and_unmap();
    map_and_grow();
    regrow(keep(1000), 5000);
    regrow(keep_large(700), (size_t)1 << 60);
}

static void shifts(void)
{
    for (long i = 0; i < count; i++) {
        char *pages = MAP(1);

        *pages = 1;
        munmap(pages, UNIT);
        churn(100);
        if (i % 1000 == 0)
            keep(24);
    }
}

static void family(char *program)
{
    void *inherited = keep(1000);

    if (!fork()) {
        free(inherited);
        keep(200);
        exit(0);
    }
    wait(NULL);
    if (!fork()) {
        keep_large(5000);
        execl(program, program, "burst", "1", NULL);
        _exit(1);
    }
    wait(NULL);
}

/* The new program has no room for its stack, which shows when the old one is gone already. */
static void die_within_exec(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_AS, &(struct rlimit){UNIT, UNIT});
    execle("/proc/self/exe", "again", "burst", NULL, (char *[]){NULL});
}

/* Each line of input is a step: + keeps blocks, - frees the oldest half of them, f has a child keep
 * one and exit, and ! dies. */
static void steps(void)
{
    static void *blocks[4096];
    long first = 0, end = 0;

    for (char line[2]; write(1, "ready\n", 6) == 6 && read(0, line, 2) == 2;) {
        for (long i = 0; line[0] == '+' && i < count && end < 4096; i++)
            blocks[end++] = keep(1000);
        for (long half = (first + end) / 2; line[0] == '-' && first < half;)
            free(blocks[first++]);
        if (line[0] == 'f' && !fork())
            _exit(!keep_large(5000));
        wait(NULL);
        if (line[0] == '!')
            die_within_exec();
    }
}

/* Built as a library, this file is the plugin. */
FRAME void plugin_keep(void)
{
    sink = malloc(777);
}

static void plugin(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    ((void (*)(void))dlsym(library, "plugin_keep"))();
    usleep(100000);
    dlclose(library);
    unlink(path);
    steps();
}

int main(int argc, char **argv)
{
    count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (!strcmp(argv[1], "burst"))
        burst();
    else if (!strcmp(argv[1], "mix"))
        mix();
    else if (!strcmp(argv[1], "threads"))
        threads();
    else if (!strcmp(argv[1], "changes"))
        changes();
    else if (!strcmp(argv[1], "shifts"))
        shifts();
    else if (!strcmp(argv[1], "family"))
        family(argv[0]);
    else if (!strcmp(argv[1], "plugin"))
        plugin(argv[2]);
    else
        steps();
    return 0;
}

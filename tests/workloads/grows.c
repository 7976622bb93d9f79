/* Holds memory in known amounts.
 *
 *     grows          prints "ready"; then for each line of its input holds 16 MiB more, frees 16
 *                    MiB that it has just taken, and prints "ready" again
 *     grows flood    holds 16 MiB, and after one line takes memory until it is killed
 *     grows serve    replaces blocks for ever, about 20 MiB a second
 *
 * Each block that it holds is so large that a sampler takes it for certain. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static void *volatile last;

__attribute__((noinline)) static void hold(void)
{
    last = malloc(16 * MIB);
}

__attribute__((noinline)) static void churn(void)
{
    last = malloc(16 * MIB);
    free(last);
}

__attribute__((noinline)) static void flood(void)
{
    while ((last = malloc(MIB))) {
        memset(last, 1, MIB);
        usleep(1000);
    }
}

__attribute__((noinline)) static void serve(void)
{
    static void *blocks[4096];

    for (size_t i = 0;; i++) {
        free(blocks[i % 4096]);
        blocks[i % 4096] = malloc(4096);
        if (i % 256 == 0)
            usleep(50000);
    }
}

static int await_line(void)
{
    char line[16];

    puts("ready");
    fflush(stdout);
    return fgets(line, sizeof(line), stdin) != NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "serve"))
        serve();
    while (await_line()) {
        hold();
        churn();
        if (argc > 1)
            flood();
    }
    return 0;
}

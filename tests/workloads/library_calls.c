/* library_calls ROUNDS: works in the C library, in the main thread, in another, and in a signal
 * handler. It needs nothing that musl lacks. */
#include <math.h>
#include <pthread.h>
#include <regex.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

#include "workload.h"

#define WORDS 16

static long rounds;
static volatile double sink;

static FRAME int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

FRAME void in_handler(int signal)
{
    char text[32];

    for (int i = 0; i < 4; i++) {
        // NOLINTNEXTLINE(bugprone-signal-handler): it keeps no state between calls
        sink = snprintf(text, sizeof(text), "%d %x", signal, i);
    }
}

FRAME void work(long round)
{
    char *words[WORDS];
    regex_t pattern;
    jmp_buf place;

    for (int i = 0; i < WORDS; i++)
        CHECK(asprintf(&words[i], "%g", sin((double)(round + i)) * 1e9) > 0);
    qsort(words, WORDS, sizeof(*words), compare);
    CHECK(regcomp(&pattern, "^-?[0-9.]+e", REG_EXTENDED) == 0);
    for (int i = 0; i < WORDS; i++) {
        sink = strtod(words[i], NULL) + regexec(&pattern, words[i], 0, NULL, 0);
        free(words[i]);
    }
    regfree(&pattern);
    CHECK(raise(SIGUSR2) == 0);
    if (!setjmp(place))
        longjmp(place, 1);
}

FRAME void *thread_main(void *unused)
{
    for (long round = 0; round < rounds; round++)
        work(round);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    CHECK(argc == 2);
    rounds = number(argv[1]);
    CHECK(signal(SIGUSR1, in_handler) != SIG_ERR && signal(SIGUSR2, in_handler) != SIG_ERR);
    CHECK(pthread_create(&thread, NULL, thread_main, NULL) == 0);
    thread_main(NULL);
    CHECK(pthread_join(thread, NULL) == 0);
    return 0;
}

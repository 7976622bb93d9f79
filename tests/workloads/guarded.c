/* guarded CPU_MS WAIT_MS NAPS [TOTAL_MS]: a program for `diff` to guard.
 *
 * Beside a thread that idles throughout, it computes in parse for CPU_MS and in render for 100 ms,
 * waits once in fetch for WAIT_MS, and sleeps NAPS times for 2 ms in poll_queue. With TOTAL_MS it
 * then rests until that time has passed, as a service does that is recorded for a fixed time.
 * With PRINT_SLEEPS set, it prints how many of its naps really left the CPU. */
#include <pthread.h>
#include <sys/resource.h>

#include "workload.h"

#define MS 1000000L

INLINE void sleep_ms(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * MS}, NULL);
}

FRAME static void *idle(void *unused)
{
    pause();
    return unused;
}

FRAME static void parse(long ms)
{
    burn(ms);
}

FRAME static void render(void)
{
    burn(100);
}

FRAME static void fetch(long ms)
{
    sleep_ms(ms);
}

FRAME static void nap(void)
{
    sleep_ms(2);
}

FRAME static void poll_queue(long count)
{
    while (count--)
        nap();
}

FRAME static void rest_until(struct timespec start, long ms)
{
    long ns = start.tv_nsec + ms * MS;
    struct timespec end = {start.tv_sec + ns / (1000 * MS), ns % (1000 * MS)};

    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

static long voluntary_switches(void)
{
    struct rusage usage;

    CHECK(!getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
}

int main(int argc, char **argv)
{
    struct timespec start;
    pthread_t thread;

    CHECK(argc > 3 && !clock_gettime(CLOCK_MONOTONIC, &start));
    CHECK(!pthread_create(&thread, NULL, idle, NULL));
    parse(number(argv[1]));
    render();
    fetch(number(argv[2]));

    long switches = voluntary_switches();

    poll_queue(number(argv[3]));
    if (getenv("PRINT_SLEEPS"))
        printf("%ld\n", voluntary_switches() - switches);
    if (argc > 4)
        rest_until(start, number(argv[4]));
    return 0;
}

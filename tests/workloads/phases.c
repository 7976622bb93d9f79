/* phases MS: thread "first" spends MS of CPU time in early(), then thread "second" as much in
 * late(). Each keeps to one CPU, and prints its name, TID, CPU, and Unix start and end times. */
#include <pthread.h>
#include <sched.h>

#include "workload.h"

struct phase {
    const char *name;
    void (*work)(long ms);
    long ms;
};

FRAME void early(long ms)
{
    burn(ms);
}

FRAME void late(long ms)
{
    burn(ms);
}

static long unix_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *run(void *argument)
{
    const struct phase *phase = argument;
    int cpu = sched_getcpu();
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK(!sched_setaffinity(0, sizeof(cpus), &cpus));
    pthread_setname_np(pthread_self(), phase->name);

    long start_ns = unix_ns();

    phase->work(phase->ms);
    printf("%s %d %d %ld %ld\n", phase->name, gettid(), cpu, start_ns, unix_ns());
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);

    struct phase phases[] = {{"first", early, number(argv[1])}, {"second", late, number(argv[1])}};

    for (int i = 0; i < 2; i++) {
        pthread_t thread;

        CHECK(!pthread_create(&thread, NULL, run, &phases[i]));
        CHECK(!pthread_join(thread, NULL));
    }
    return 0;
}

/* rhythm CYCLE_US SLOT_US MS: after the gate, runs ten jobs for MS of CPU time in all. Each has a
 * tenth of every cycle, and works for the first SLOT_US of it. Prints each job's CPU time in
 * microseconds.
 *
 * The jobs keep their phases however late they are scheduled. */
#include "workload.h"

#define JOBS 10

INLINE long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

#define JOB(n)                                                                                     \
    static FRAME void job##n(long end_ns)                                                          \
    {                                                                                              \
        while (now_ns() < end_ns)                                                                  \
            spin(200);                                                                             \
    }

JOB(0)
JOB(1)
JOB(2)
JOB(3)
JOB(4)
JOB(5)
JOB(6)
JOB(7)
JOB(8)
JOB(9)

int main(int argc, char **argv)
{
    static void (*const jobs[])(long) = {job0, job1, job2, job3, job4,
                                         job5, job6, job7, job8, job9};
    long job_us[JOBS] = {0};

    CHECK(argc == 4);
    gate();

    long tenth_ns = number(argv[1]) * 1000 / JOBS, slot_ns = number(argv[2]) * 1000;

    for (long left_us = number(argv[3]) * 1000; left_us > 0;) {
        long turn = now_ns() / tenth_ns, next_ns = (turn + 1) * tenth_ns;
        struct timespec next = {next_ns / 1000000000, next_ns % 1000000000};
        long began_us = thread_cpu_us();

        jobs[turn % JOBS](turn * tenth_ns + slot_ns);

        long spent_us = thread_cpu_us() - began_us;

        job_us[turn % JOBS] += spent_us;
        left_us -= spent_us;
        if (slot_ns < tenth_ns)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    for (int i = 0; i < JOBS; i++)
        printf("%ld\n", job_us[i]);
    return 0;
}

/* launch COUNT PID PROGRAM ARGUMENT...: runs a program COUNT times, one after another, each time
 * under the given PID unless that is 0. Prints the microseconds of CPU time that they used. */
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static pid_t fork_as(pid_t pid)
{
    struct clone_args args = {
        .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};

    return pid ? (pid_t)syscall(SYS_clone3, &args, sizeof(args)) : fork();
}

static long microseconds(struct timeval time)
{
    return time.tv_sec * 1000000 + time.tv_usec;
}

int main(int argc, char **argv)
{
    struct rusage usage;
    int status;

    CHECK(argc >= 4);
    for (long count = number(argv[1]); count > 0; count--) {
        pid_t child = fork_as((pid_t)number(argv[2]));

        CHECK(child >= 0);
        if (child == 0)
            CHECK(execv(argv[3], argv + 3) == 0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0);
    printf("%ld\n", microseconds(usage.ru_utime) + microseconds(usage.ru_stime));
    return 0;
}

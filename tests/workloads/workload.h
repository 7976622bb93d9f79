/* What the workloads share. They are paced by CPU time and by pipes, so that their right answer
 * is the same on a busy machine. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps its own name and its own frame: not inlined, cloned or merged. */
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            perror(#condition);                                                                    \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

INLINE long number(const char *text)
{
    return strtol(text, NULL, 10);
}

INLINE long thread_cpu_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

INLINE void spin(long turns)
{
    for (long i = 0; i < turns; i++)
        __asm__ volatile("");
}

/* Without libc's wrapper, which has no frame pointer and would hide its caller. */
INLINE long system_call(long call, long first, long second, long third)
{
#ifdef __aarch64__
    register long x8 __asm__("x8") = call, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;

    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
#else
    __asm__ volatile("syscall"
                     : "+a"(call)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return call;
#endif
}

/* Repeats the statement that follows for `ms` of this thread's CPU time. */
#define FOR_CPU_MS(ms) for (long end_ = thread_cpu_us() + 1000L * (ms); thread_cpu_us() < end_;)

/* Spends `ms` of CPU time in the calling function itself. */
INLINE void burn(long ms)
{
    FOR_CPU_MS(ms)
        spin(500000);
}

/* Says "ready", then waits for a byte on stdin, or for its end. */
INLINE void gate(void)
{
    char byte;

    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
    CHECK(read(STDIN_FILENO, &byte, 1) >= 0);
}

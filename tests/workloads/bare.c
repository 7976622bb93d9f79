/* A program without libc, so that every frame up to its entry has a frame pointer. Build it with
 * -static -nostdlib. Its hot stack is _start, run, DEPTH times descend, bottom; each descend takes
 * FRAME_BYTES. With -DSAVED_FRAME=expression, bottom's link to its caller's frame is overwritten.
 * With -DLEAF_HAS_NO_FRAME, bottom spins in no_frame.
 */
#include <sys/syscall.h>

#include "workload.h"

#ifndef DEPTH
#define DEPTH 5
#endif
#ifndef FRAME_BYTES
#define FRAME_BYTES 16
#endif
#define CPU_NS 200000000

FRAME void no_frame(void)
{
    spin(500000);
}

FRAME void bottom(void)
{
    void *volatile *frame = __builtin_frame_address(0);
    struct timespec used = {0};

#ifdef SAVED_FRAME
    *frame = (void *)(SAVED_FRAME);
#endif
    (void)frame;
    while (used.tv_nsec < CPU_NS) {
#ifdef LEAF_HAS_NO_FRAME
        no_frame();
#else
        spin(500000);
#endif
        system_call(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&used, 0);
    }
    system_call(SYS_exit_group, 0, 0, 0);
}

FRAME void descend(long depth)
{
    char space[FRAME_BYTES];

    __asm__ volatile("" : : "r"(space) : "memory");
    if (depth > 1)
        descend(depth - 1);
    else
        bottom();
}

FRAME void run(void)
{
    descend(DEPTH);
}

/* The ABI marks the outermost frame with a frame pointer of zero. */
__asm__(".text\n"
        ".globl _start\n"
        ".type _start, @function\n"
        "_start:\n"
        "    xor %ebp, %ebp\n"
        "    call run\n"
        "    hlt\n"
        ".size _start, . - _start\n");

/* paths MS LEVELS PADDING: after the gate, spends MS on 2^LEVELS call paths, each below PADDING
 * more frames. Prints the microseconds of CPU time that it used. */
#include "workload.h"

static void left(unsigned long path, long levels);
static void right(unsigned long path, long levels);

INLINE void branch(unsigned long path, long levels)
{
    if (levels == 0)
        spin(20000);
    else if (path & 1)
        right(path >> 1, levels - 1);
    else
        left(path >> 1, levels - 1);
}

static FRAME void left(unsigned long path, long levels)
{
    branch(path, levels);
}

static FRAME void right(unsigned long path, long levels)
{
    branch(path, levels);
}

static FRAME void pad(long frames, long ms, long levels)
{
    unsigned long path = 0;

    if (frames > 0) {
        pad(frames - 1, ms, levels);
        return;
    }
    FOR_CPU_MS(ms) {
        for (int i = 0; i < 64; i++)
            branch(path++, levels);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    gate();
    pad(number(argv[3]), number(argv[1]), number(argv[2]));
    printf("%ld\n", thread_cpu_us());
    return 0;
}

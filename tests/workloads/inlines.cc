/* Spends its time three inlined calls deep. `unused` is larger than the rest of the program, so
 * where a linker discards it, its debug information lies over all the code. */
#include "workload.h"

namespace mill
{
struct Wheel {
    __attribute__((always_inline)) void turn(long turns)
    {
        for (long i = 0; i < turns; i++) /* hot line */
            __asm__ volatile("");
    }
};

INLINE void grind(long turns)
{
    Wheel().turn(turns); /* calls turn */
}
} // namespace mill

void unused(long turns)
{
    mill::grind(turns);
    __asm__ volatile(".skip 20000, 0x90");
    mill::grind(turns);
}

FRAME void work(long ms)
{
    FOR_CPU_MS(ms)
        mill::grind(500000 + ms); /* calls grind */
}

int main(int argc, char **argv)
{
    work(argc > 1 ? number(argv[1]) : 100);
    return 0;
}

/* crowd MS: spends MS, then waits at the gate. */
#include "workload.h"

static FRAME void work(long ms)
{
    FOR_CPU_MS(ms)
        spin(50000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    work(number(argv[1]));
    gate();
    return 0;
}

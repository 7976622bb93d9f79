/* spin MS [PROGRAM ARGUMENT...]: waits at the gate, spends MS in one function, then may exec.
 * -DHOT=name renames the function, which gives another build with the same addresses. */
#include "workload.h"

#ifndef HOT
#define HOT hot
#endif

FRAME void HOT(long ms)
{
    burn(ms);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    gate();
    HOT(number(argv[1]));
    if (argc > 2)
        CHECK(execv(argv[2], argv + 2) == 0);
    return 0;
}

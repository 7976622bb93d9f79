/* Copied to users.c, orders.c and plugin.c, so that each `step` starts on the same line. */
#include "../workload.h"

static FRAME void step(long ms)
{
    burn(ms);
}

void ENTRY(long ms)
{
    step(ms);
}

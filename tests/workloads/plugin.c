/* A shared library. Its work is done by a static function that lies right after an exported one.
 * -DHOT=name renames it. -DFRAME_WORDS=n gives it a frame of that size, full of false return
 * addresses. */
#include "workload.h"

#ifndef HOT
#define HOT plugin_hot
#endif

FRAME void exported_neighbour(void)
{
    spin(1);
}

static FRAME void HOT(long ms)
{
#ifdef FRAME_WORDS
    const char *volatile decoys[FRAME_WORDS];

    for (int i = 0; i < FRAME_WORDS; i++)
        decoys[i] = (const char *)exported_neighbour + 1;
    (void)decoys;
#endif
    burn(ms);
}

FRAME void plugin_run(long ms)
{
    HOT(ms);
}

/* A shared library. Its work is done by a static function that lies right after an exported one.
 * -DHOT=name renames it. */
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
    burn(ms);
}

FRAME void plugin_run(long ms)
{
    HOT(ms);
}

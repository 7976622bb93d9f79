/* A library whose constructor spends 200 ms, on the dynamic linker's stack, before any main. */
#include "workload.h"

FRAME __attribute__((constructor)) void before_main(void)
{
    burn(200);
}

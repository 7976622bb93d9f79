/* Has the symbols of the CPython that -DVERSION, -DFREE_THREADED and -DDEBUG describe, and spins.
 */
#include <stdint.h>
#include <time.h>

#ifndef VERSION
#define VERSION 0
#endif
#ifndef FREE_THREADED
#define FREE_THREADED 0
#endif

const unsigned long Py_Version = VERSION;

struct {
    char cookie[8];
    uint64_t words[255];
} runtime __asm__("_PyRuntime") = {{'x', 'd', 'e', 'b', 'u', 'g', 'p', 'y'},
                                   {VERSION, FREE_THREADED}};

int initialize __asm__("Py_Initialize");
int loop __asm__("_PyEval_EvalFrameDefault");
#if FREE_THREADED
int shared_count __asm__("_Py_DecRefShared");
#endif
#ifdef DEBUG
int negative_count __asm__("_Py_NegativeRefcount");
#endif

int main(void)
{
    while (clock() < CLOCKS_PER_SEC / 4)
        continue;
    return 0;
}

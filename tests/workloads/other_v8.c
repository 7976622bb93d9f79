/* other_v8 MS: spins. Like a browser that has its symbols, it holds the version of a V8 that Node
 * has too, and none of the symbols that describe V8's layout. */
#include "workload.h"

int v8_major __asm__("_ZN2v88internal7Version6major_E") = 12;
int v8_minor __asm__("_ZN2v88internal7Version6minor_E") = 4;
int v8_build __asm__("_ZN2v88internal7Version6build_E") = 254;

/* No small file is taken for a runtime. */
__asm__(".pushsection .text\n.skip 1 << 20\n.popsection");

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    burn(number(argv[1]));
    return 0;
}

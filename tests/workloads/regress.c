/* regress: spends PARSE_MS of 600 ms in parse, and the rest in render. With CLONED, parse has the
 * symbol that GCC gives a specialized copy. */
#include "workload.h"

#ifndef PARSE_MS
#define PARSE_MS 200
#endif

#ifdef CLONED
void parse(void) __asm__("parse.constprop.0");
#endif

FRAME void parse(void)
{
    burn(PARSE_MS);
}

FRAME void render(void)
{
    burn(600 - PARSE_MS);
}

int main(void)
{
    parse();
    render();
    return 0;
}

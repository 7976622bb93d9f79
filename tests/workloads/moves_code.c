/* moves_code same|other before|after MS: puts anonymous memory in the place of a page of its own
 * code, before or after the gate, and spends MS there. The page gets the same bytes, or those of
 * another function. */
#include <string.h>
#include <sys/mman.h>

#include "workload.h"

#define PAGE_BYTES 4096
#define ALONE_IN_PAGE __attribute__((aligned(PAGE_BYTES), section("movable")))

/* It keeps no frame pointer, so only its own rules lead to its caller. */
ALONE_IN_PAGE FRAME void moved(long turns)
{
    volatile char room[200] = {0};

    spin(turns + room[0]);
}

ALONE_IN_PAGE FRAME void other(long turns)
{
    spin(turns);
}

ALONE_IN_PAGE FRAME void after_both(void)
{
}

static void move(const void *source)
{
    static char bytes[PAGE_BYTES];
    void *page = (void *)moved;

    memcpy(bytes, source, sizeof(bytes));
    CHECK(mmap(page, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0) == page);
    memcpy(page, bytes, sizeof(bytes));
    CHECK(mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0);
}

FRAME void calls_moved(long ms)
{
    FOR_CPU_MS(ms)
        moved(500000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);

    const void *source = strcmp(argv[1], "same") ? (const void *)other : (const void *)moved;
    int is_early = !strcmp(argv[2], "before");

    if (is_early)
        move(source);
    gate();
    if (!is_early)
        move(source);
    calls_moved(number(argv[3]));
    return 0;
}

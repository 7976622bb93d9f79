/* app [MS]: stands for the reader's program in the manual's examples. It computes, waits, calls a
 * function with an argument, touches new pages and keeps some, so that every mode has something to
 * record. */
#include <string.h>
#include <sys/mman.h>

#include "workload.h"

FRAME void reply(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED);
    memset(pages, 1, bytes);
    munmap(pages, bytes);
}

FRAME void keep(void)
{
    CHECK(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
          MAP_FAILED);
}

FRAME void work(void)
{
    burn(3);
}

FRAME void handle(void)
{
    reply(16384);
    keep();
    work();
}

int main(int argc, char **argv)
{
    long ms = argc > 1 ? number(argv[1]) : 150;

    FOR_CPU_MS(ms) {
        handle();
        usleep(6000);
    }
    return 0;
}

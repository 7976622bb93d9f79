/* Causes known numbers of page faults, system calls and sleeps, from known callers.
 * Usage: faults PAGES CPU_MS. Each number of many() is three times that of few(). */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

#define SLEEPS 10

FRAME static void touch(volatile char *pages, long count, long page_bytes)
{
    for (long i = 0; i < count; i++)
        pages[i * page_bytes] = 1;
}

FRAME static void ask(long count)
{
    for (long i = 0; i < count; i++)
        syscall(SYS_getppid);
}

FRAME static void doze(long count)
{
    for (long i = 0; i < count; i++)
        usleep(2000);
}

INLINE void work(long pages, long times)
{
    long page_bytes = getpagesize();
    size_t bytes = (size_t)(pages * times * page_bytes);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    touch(memory, pages * times, page_bytes);
    ask(pages * times);
    doze(SLEEPS * times);
    CHECK(!munmap(memory, bytes));
}

FRAME static void many(long pages, long ms)
{
    work(pages, 3);
    burn(3 * ms);
}

FRAME static void few(long pages, long ms)
{
    work(pages, 1);
    burn(ms);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    many(number(argv[1]), number(argv[2]));
    few(number(argv[1]), number(argv[2]));
    return 0;
}

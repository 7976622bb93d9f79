/* Keeps 40 blocks of 1 MiB, one each 10 ms, and then waits a little. */
#include <stdlib.h>
#include <unistd.h>

static void *volatile kept[40];

__attribute__((noinline)) static void hoard(size_t index)
{
    kept[index] = malloc(1 << 20);
}

int main(void)
{
    for (size_t i = 0; i < sizeof(kept) / sizeof(*kept); i++) {
        hoard(i);
        usleep(10000);
    }
    usleep(200000);
    return 0;
}

/* shop: 200 ms in leaf, partly in an inlined call, with page faults, system calls and a child. Its
 * thread takes the name that is given, if one is. */
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "workload.h"

#define BLOCK_BYTES (1 << 20)

FRAME static void touch(void)
{
    char *block = mmap(NULL, BLOCK_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(block != MAP_FAILED);
    memset(block, 1, BLOCK_BYTES);
    munmap(block, BLOCK_BYTES);
}

FRAME static void leaf(void)
{
    burn(20);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        prctl(PR_SET_NAME, argv[1]);
    for (int i = 0; i < 10; i++) {
        leaf();
        touch();
        usleep(100);
    }
    if (!fork())
        _exit(0);
    return wait(NULL) < 0;
}

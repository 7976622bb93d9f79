/* deep FRAMES: spins until it is killed, FRAMES frames deep, counting from main. Says "ready" once
 * it is there. It makes no system call while it spins, so every sample has the same depth. */
#include "workload.h"

FRAME void descend(long frames)
{
    volatile char locals[48] = {0};

    if (frames > 1) {
        descend(frames - 1);
        return;
    }
    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
    while (!locals[0])
        spin(1000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    descend(number(argv[1]) - 1);
    return 0;
}

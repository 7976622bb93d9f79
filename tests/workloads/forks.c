/* forks MS: after the gate, a child and a grandchild that never exec spend MS each. */
#include <sys/wait.h>

#include "workload.h"

FRAME void in_child(long ms)
{
    burn(ms);
}

FRAME void in_grandchild(long ms)
{
    burn(ms);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    gate();
    if (fork() == 0) {
        if (fork() == 0)
            in_grandchild(number(argv[1]));
        else
            in_child(number(argv[1]));
    }
    wait(NULL);
    return 0;
}

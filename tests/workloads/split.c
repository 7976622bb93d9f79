/* split ROUNDS: spends 60, 30 and 10 ms a round in three functions, and prints its CPU time in
 * microseconds. */
#include "workload.h"

FRAME void sixty(void)
{
    burn(60);
}

FRAME void thirty(void)
{
    burn(30);
}

FRAME void ten(void)
{
    burn(10);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    for (long round = number(argv[1]); round > 0; round--) {
        sixty();
        thirty();
        ten();
    }
    printf("%ld\n", thread_cpu_us());
    return 0;
}

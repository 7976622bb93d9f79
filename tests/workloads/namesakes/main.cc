// main MS...: spends the given times in the `step` of users.c, of orders.c and of libplugin.so, in
// the `step` that all can call, and in two overloads of `put`.
#include "../workload.h"

extern "C" void users(long ms), orders(long ms), plugin(long ms);

extern "C" FRAME void step(long ms)
{
    burn(ms);
}

FRAME void put(int ms)
{
    burn(ms);
}

FRAME void put(double ms)
{
    burn((long)ms);
}

int main(int argc, char **argv)
{
    CHECK(argc == 7);
    users(number(argv[1]));
    orders(number(argv[2]));
    plugin(number(argv[3]));
    step(number(argv[4]));
    put((int)number(argv[5]));
    put((double)number(argv[6]));
    return 0;
}

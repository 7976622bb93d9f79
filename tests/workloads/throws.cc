// throws MS: spends MS throwing exceptions through a frame that has a destructor.
#include "workload.h"

struct Guard {
    ~Guard()
    {
        spin(10);
    }
};

extern "C" FRAME void thrower()
{
    throw 1;
}

extern "C" FRAME void guarded()
{
    Guard guard;

    thrower();
}

extern "C" FRAME void catcher()
{
    try {
        guarded();
    } catch (int) {
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    catcher(); // the only one, where MS is 0
    FOR_CPU_MS(number(argv[1])) {
        for (int i = 0; i < 100; i++)
            catcher();
    }
    return 0;
}

/* fiber MS: spends MS in a fiber of Boost.Context, which it leaves and enters again all the time.
 */
#include <boost/context/fiber.hpp>

#include "workload.h"

using boost::context::fiber;

extern "C" FRAME void in_fiber()
{
    spin(20000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);

    fiber task{[](fiber &&caller) {
        for (;;) {
            in_fiber();
            caller = std::move(caller).resume();
        }
        return std::move(caller);
    }};

    FOR_CPU_MS(number(argv[1]))
        task = std::move(task).resume();
    _exit(0);
}

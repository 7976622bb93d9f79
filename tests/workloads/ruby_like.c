/* Has the symbols of Ruby 2.7.8, and spins. Argument: milliseconds of CPU time. */
#include "workload.h"

const char ruby_version[] = "2.7.8";
const int ruby_api_version[] = {2, 7, 0};
long complex_class __asm__("rb_cComplex");

void ruby_init(long ms);

FRAME void ruby_init(long ms)
{
    while (thread_cpu_us() < ms * 1000)
        spin(100000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    ruby_init(number(argv[1]));
    return 0;
}

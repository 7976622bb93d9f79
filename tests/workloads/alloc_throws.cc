/* Uses each operator new and delete, and leaves them by exceptions and longjmp, between two gates.
 * With an argument it does that so many times. */
#include <csetjmp>
#include <cstdint>
#include <new>

#include "workload.h"

static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2 - 4096;
static std::jmp_buf way_out;

FRAME static void by_operators()
{
    const std::align_val_t aligned{128};

    operator delete(kept = operator new(1000));
    operator delete(kept = operator new(1000), 1000);
    operator delete[](kept = operator new[](1000));
    operator delete[](kept = operator new[](1000), 1000);
    operator delete(kept = operator new(1000, std::nothrow), std::nothrow);
    operator delete(kept = operator new(1024, aligned), aligned);
    operator delete(kept = operator new(1024, aligned), 1024, aligned);
    operator delete[](kept = operator new[](1024, aligned, std::nothrow), aligned);
    kept = operator new(1000);
    kept = operator new[](1024, aligned);
}

/* Its frame covers the failed call's without writing to it. */
FRAME static void afterwards()
{
    volatile char untouched[8192];

    untouched[0] = 0;
    kept = operator new(333 + untouched[0]);
}

FRAME static void fail()
{
    volatile char untouched[4096];

    untouched[0] = 0;
    kept = operator new(too_much + untouched[0]);
    abort();
}

FRAME static void recover_from(std::new_handler handler)
{
    std::set_new_handler(handler);
    try {
        if (!setjmp(way_out))
            fail();
    } catch (const std::bad_alloc &) {
    }
    afterwards();
}

int main(int argc, char **argv)
{
    gate();
    for (long i = argc > 1 ? number(argv[1]) : 1; i > 0; i--) {
        by_operators();
        recover_from(nullptr);
        recover_from([] { throw std::bad_alloc(); });
        recover_from([] { std::longjmp(way_out, 1); });
    }
    gate();
    return 0;
}

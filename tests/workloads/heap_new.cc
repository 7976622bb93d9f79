// Calls each operator new from a function of its own, after leaving one by an exception and one by
// longjmp. It also serves as a library, whose entry is run_operators.
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <new>

static void *volatile sink;
static volatile size_t too_much = SIZE_MAX / 4;
static std::jmp_buf way_out;
static const std::align_val_t wide{256};

// Each allocates ten blocks of 1024 bytes, and keeps one.
#define SITE(name, take, give)                                                                     \
    extern "C" __attribute__((noinline)) void name()                                               \
    {                                                                                              \
        for (int round = 0; round < 10; round++) {                                                 \
            sink = take;                                                                           \
            if (round)                                                                             \
                give;                                                                              \
        }                                                                                          \
    }

SITE(new_plain, operator new(1024), operator delete(sink, 1024))
SITE(new_array, operator new[](1024), operator delete[](sink))
SITE(new_nothrow, operator new(1024, std::nothrow), operator delete(sink, std::nothrow))
SITE(new_aligned, operator new(1024, wide), operator delete(sink, 1024, wide))
SITE(new_all, operator new[](1024, wide, std::nothrow), operator delete[](sink, wide))

extern "C" int run_operators(bool fails)
{
    if (fails) {
        try {
            sink = operator new[](too_much);
            return 1;
        } catch (const std::bad_alloc &) {
        }
        if (operator new(too_much, std::nothrow))
            return 2;
        std::set_new_handler([] { std::longjmp(way_out, 1); });
        if (!setjmp(way_out)) {
            sink = operator new(too_much);
            return 3;
        }
    }
    new_plain();
    new_array();
    new_nothrow();
    new_aligned();
    new_all();
    return 0;
}

int main(int argc, char **)
{
    return run_operators(argc == 1);
}

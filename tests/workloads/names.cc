// Functions with every awkward kind of name. It calls each a number of times that the tests know.
// With an argument it waits for a line on stdin, before and after.
#include <cstdio>

#define KEEP __attribute__((noipa))

static volatile long sink;

namespace mem
{
KEEP void take(long size)
{
    sink += size;
}
KEEP void put(int size)
{
    sink += size;
}
KEEP void put(const char *text, long)
{
    sink += *text;
}
static inline void folded(long size)
{
    sink += 3 * size;
}

struct Base {
    long filler;
};

// With a virtual base, the constructor's two variants are different code.
struct Pool : virtual Base {
    KEEP Pool()
    {
        sink += 1;
    }
    KEEP virtual ~Pool()
    {
        sink += 2;
    }
};

struct Arena : Pool {
};
} // namespace mem

extern "C" {
KEEP void plain(long size)
{
    sink -= size;
}
void nickname(long) __attribute__((alias("plain")));

// Named as the compiler names its copies and parts, which it makes only when it sees fit.
KEEP void copy_0(long) __asm__("copied.constprop.0");
KEEP void copy_1(long) __asm__("copied.isra.0");
KEEP void copy_cold() __asm__("copied.cold");
KEEP void split_rest() __asm__("split.part.0");
void copy_0(long size)
{
    sink += size + 4;
}
void copy_1(long size)
{
    sink += size + 5;
}
void copy_cold()
{
    sink += 6;
}
void split_rest()
{
    sink += 7;
}
KEEP void split()
{
    split_rest();
}

static void (*pick())(long)
{
    return plain;
}
void picked(long) __attribute__((ifunc("pick")));
}

static void gate(bool is_closed)
{
    if (is_closed) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
}

int main(int argc, char **)
{
    gate(argc > 1);
    for (int i = 0; i < 30; i++)
        mem::take(24);
    for (int i = 0; i < 10; i++)
        mem::take(5000);
    for (long i = -2; i < 100; i++)
        plain(i);
    mem::put(1);
    mem::put("a", 2);
    mem::put("b", 2);
    mem::folded(argc);
    copy_0(1);
    copy_1(1);
    copy_cold();
    split();

    mem::Pool pool;
    mem::Arena arena;

    gate(argc > 1);
}

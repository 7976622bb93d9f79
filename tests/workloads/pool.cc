// Calls functions a known number of times, with known arguments.
//
//   pool                      a burst: 3,000 of take(24), then 1,000 of take(5000)
//   pool threads COUNT CALLS  each thread calls take(its number) from under so many frames
//   pool deep DEPTH CALLS     take(24) from under so many frames
//   pool values COUNT         take(1000), take(1001) and so on
//   pool wide                 wide(1, 2, ... 8) ten times
//   pool family               a burst in a forked child, and one in a child that runs this anew
//   pool tree DEPTH [MS]      each process waits, forks three times, with 10 take(24) around each
//   pool lines                a burst for each line of input
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define KEPT __attribute__((noipa))

namespace mem
{
thread_local volatile size_t taken;

#ifdef TAKE_HAS_FRAME
__attribute__((optimize("no-omit-frame-pointer")))
#endif
KEPT void
take(size_t bytes)
{
    volatile size_t kept[20];

    kept[0] = bytes;
    taken = taken + kept[0];
}
} // namespace mem

extern "C" {
KEPT long wide(long a, long b, long c, long d, long e, long f, long g, long h)
{
    return a + b + c + d + e + f + g + h;
}

KEPT void small_orders()
{
    for (int i = 0; i < 3000; i++)
        mem::take(24);
}

KEPT void big_orders()
{
    for (int i = 0; i < 1000; i++)
        mem::take(5000);
}

KEPT void burst()
{
    small_orders();
    big_orders();
}

KEPT void descend(long depth, long number, long calls)
{
    if (depth > 1)
        descend(depth - 1, number, calls);
    for (long i = 0; depth == 1 && i < calls; i++)
        mem::take(number);
}
}

static void grow(long depth, long wait_ms)
{
    if (wait_ms)
        usleep(wait_ms * 1000);
    for (int child = 0; depth && child < 3; child++) {
        descend(1, 24, 10);
        if (!fork()) {
            grow(depth - 1, wait_ms);
            _exit(0);
        }
        wait(nullptr);
    }
    descend(1, 24, 10);
}

int main(int argc, char **argv)
{
    std::string mode = argc > 1 ? argv[1] : "burst";

    if (mode == "threads") {
        std::vector<std::thread> threads;

        for (long number = 1; number <= atol(argv[2]); number++)
            threads.emplace_back(descend, number, number, atol(argv[3]));
        for (auto &thread : threads)
            thread.join();
    } else if (mode == "deep") {
        descend(atol(argv[2]), 24, atol(argv[3]));
    } else if (mode == "values") {
        for (long i = 0, count = atol(argv[2]); i < count; i++)
            mem::take(1000 + i);
    } else if (mode == "wide") {
        for (int i = 0; i < 10; i++)
            wide(1, 2, 3, 4, 5, 6, 7, 8);
    } else if (mode == "family") {
        if (!fork())
            return execl(argv[0], argv[0], nullptr);
        if (!fork())
            burst();
        while (wait(nullptr) > 0) {
        }
    } else if (mode == "tree") {
        grow(atol(argv[2]), argc > 3 ? atol(argv[3]) : 0);
    } else if (mode == "lines") {
        for (char line[64]; puts("ready"), fflush(stdout), fgets(line, sizeof(line), stdin);)
            burst();
    } else {
        burst();
    }
    return 0;
}

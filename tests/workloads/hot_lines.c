/* Known hot lines: tests find them by the words in their comments. */
#include <stdint.h>
#include <stdlib.h>

static volatile uint64_t sink;

static inline __attribute__((always_inline)) uint64_t mix(uint64_t state, uint64_t divisor)
{
    return state / divisor + state * 0x9e3779b97f4a7c15; /* INLINED */
}

__attribute__((noinline)) uint64_t helper(uint64_t state)
{
    for (int i = 0; i < 50000; i++)
        sink = state += state / (sink | 3);
    return state;
}

uint64_t (*volatile indirect)(uint64_t) = helper;

__attribute__((noinline)) uint64_t work(uint64_t state)
{
#pragma GCC unroll 1
    for (uint64_t i = 0; i < 100000; i++) {
        state = mix(state, i | 3); /* HOT */
        if (state == 42)
            sink = helper(i); /* COLD */
    }
    state = helper(state);      /* DIRECT */
    return indirect(state) + 1; /* POINTER */
}

int main(int argc, char **argv)
{
    for (long round = argc > 1 ? strtol(argv[1], NULL, 10) : 300; round > 0; round--)
        sink = work(sink + 1);
    return 0;
}

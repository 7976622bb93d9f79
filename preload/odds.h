/* The arithmetic of sampling by bytes. It uses integers alone, so the program's floating-point
 * flags and traps stay as they are. */
#pragma once

#include <stdint.h>

#define ODDS_LN_2 0xb17217f7d1cf79abULL /* times 2^64 */

typedef unsigned __int128 odds_wide;

/* SplitMix64's output function. */
static inline uint64_t odds_mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
    return value ^ value >> 31;
}

/* -rate * ln(random / 2^64), rounded down: an exponential distance with a mean of `rate`. */
static inline uint64_t odds_distance(uint64_t random, uint64_t rate)
{
    int zeros = __builtin_clzll(random | 1);
    uint64_t mantissa = (random | 1) << zeros, fraction = 0;

    /* Each squaring gives one more bit of the mantissa's logarithm. */
    for (int bit = 0; bit < 40; bit++) {
        uint64_t square = (uint64_t)((odds_wide)mantissa * mantissa >> 64), carry = square >> 63;

        fraction = fraction << 1 | carry;
        mantissa = square << (1 - carry);
    }

    uint64_t halvings = ((uint64_t)(zeros + 1) << 40) - fraction;

    return (uint64_t)(((odds_wide)halvings * ODDS_LN_2 >> 64) * rate >> 40);
}

/* size / (1 - exp(-size / rate)), rounded up or down by `random`, so that it has no bias. `rate` is
 * at most 2^40. */
static inline uint64_t odds_weight(uint64_t size, uint64_t rate, uint32_t random)
{
    const uint64_t one = 1ULL << 31;

    if (rate == 1 || size / rate >= 24)
        return size;

    /* With x = size / rate, the weight is rate / g(x), where g(x) = (1 - exp(-x)) / x. A series
     * gives g(x / 256), and g(2x) = g(x) * (1 - x * g(x) / 2). All are times 2^56. */
    uint64_t x = (size / rate << 48) + ((size % rate << 24) / rate << 24) +
                 (((size % rate << 24) % rate << 24) / rate);
    uint64_t g = 1ULL << 56;

    for (uint64_t term = 9; term >= 2; term--)
        g = (1ULL << 56) - (uint64_t)((odds_wide)x * g >> 56) / term;
    for (int doubling = 0; doubling < 8; doubling++, x *= 2)
        g -= (uint64_t)(((odds_wide)x * g >> 57) * g >> 56);
    return (uint64_t)(((odds_wide)rate * ((one << 32) / (g >> 24)) + random / 2) >> 31);
}

/* Fast hashing for tables in memory. The values never go to disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_combine(uint64_t hash, uint64_t value)
{
    __uint128_t product = (__uint128_t)(hash ^ value ^ 0x2545f4914f6cdd1d) * 0x9e3779b97f4a7c15;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *data, size_t len);

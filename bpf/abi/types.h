/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Fixed-width types for code that compiles both for BPF, which has no C library, and userspace. */
#pragma once

#include <stdbool.h>

#ifdef __bpf__
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
#else
#include <stdint.h>
#endif

/* A BPF function takes at most five arguments, and each call costs verifier time. */
#define INLINE static inline __attribute__((always_inline))

#define ASSERT_SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), "the size of " #type)

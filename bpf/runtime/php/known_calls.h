/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The marks and lines of calls that an earlier sample of the same request has read.
 *
 * Reading one takes up to six reads of the process. But the engine frees a named function only when
 * the request ends, so until then its address does say which it is. A request is told from the next
 * by the time of its start, where PHP takes that from the clock, in microseconds. */
#pragma once

#include "runtime/php/layout.h"
#include "runtime/walker.h"

#define PHP_KNOWN_CALLS 4096

/* In a double, bits that are below one second for any time until 2106. */
#define PHP_TIME_FRACTION_BITS ((1ULL << 21) - 1)

/* All CPUs share these without a lock. The seal covers the rest, so a torn entry matches no key. */
struct php_known_call {
    uint64_t seal;
    uint64_t mark;
    uint64_t line;
};

#ifdef __bpf__

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, PHP_KNOWN_CALLS);
    __type(key, uint32_t);
    __type(value, struct php_known_call);
} php_known_calls SEC(".maps");

#define php_known_call(key) array_at(&php_known_calls, (uint32_t)(key) % PHP_KNOWN_CALLS)
#define php_process_seed(home) ((home)->runtime.seed)

#else

#define php_known_call(key) ((void)(key), (void *)0)
#define php_process_seed(home) ((void)(home), 0)

#endif

/* Stands for one request of one thread. It is 0, and nothing is kept, where PHP has not been asked
 * for the time yet, or has it in whole seconds. */
INLINE uint64_t php_request_key(struct walk_home *home, uint64_t globals, uint64_t start_time)
{
    if (!(start_time & PHP_TIME_FRACTION_BITS))
        return 0;
    return php_mix(php_mix(php_process_seed(home), globals), start_time);
}

/* An `opline` of 0 stands for the function alone. */
INLINE uint64_t php_call_key(uint64_t request, uint64_t function, uint64_t opline)
{
    return php_mix(php_mix(request, function), opline);
}

INLINE bool php_recall(uint64_t key, uint64_t *mark, uint32_t *line)
{
    const volatile struct php_known_call *known = php_known_call(key);

    if (!known)
        return false;
    *mark = known->mark;
    *line = (uint32_t)known->line;
    return known->seal == (key ^ *mark) + *line;
}

INLINE void php_remember(uint64_t key, uint64_t mark, uint32_t line)
{
    struct php_known_call *known = php_known_call(key);

    if (known)
        *known = (struct php_known_call){(key ^ mark) + line, mark, line};
}

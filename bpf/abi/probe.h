/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the probe's program and the collector share. */
#pragma once

#include "abi/types.h"

/* An argument's label is exact below this, and for the first so many other values of a profile. */
#define PROBE_SMALL_VALUES 256
#define PROBE_MAX_EXACT_VALUES 4096

/* Any further value keeps this many of its leading bits. */
#define PROBE_ROUNDED_BITS 4

struct probe_settings {
    uint32_t argument; /* from 1; 0 for none */
    uint32_t profiler_pid;
    uint8_t has_go_abi;
    uint8_t is_in_kernel;
    uint8_t padding[2];
};
ASSERT_SIZE(struct probe_settings, 12);

/* probe_gate.runs holds three numbers, so that one atomic add changes two of them. */
#define GATE_FIELD_BITS 21
#define GATE_FIELD_MASK ((1ULL << GATE_FIELD_BITS) - 1)
#define GATE_CLAIM 1ULL
#define GATE_SIDE_SHIFT(side) (GATE_FIELD_BITS * (1 + ((side)&1)))

/* One for each CPU, alone in its cache line. */
struct probe_gate {
    /* How many runs claim this CPU's working memory, and how many are under way on each side. The
     * collector changes sides to wait for the runs that have begun. */
    uint64_t runs;
    uint32_t side;
    uint32_t is_open;
    uint32_t has_all_values; /* the set of exact values is full */
    uint32_t padding;
    uint64_t hits; /* in any process; only an estimate */
    uint64_t rounded_hits;
    uint64_t more_padding[3];
};
ASSERT_SIZE(struct probe_gate, 64);

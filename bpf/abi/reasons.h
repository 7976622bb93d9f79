/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Why a sample has no stack, or only part of one. Each row gives the enum, the key and the text. */
#pragma once

/* The sample stands under [lost]. */
#define LOSS_REASONS(X)                                                                            \
    X(RING_FULL, "ring_full", "the ring buffer had no room for the stack")                         \
    X(MAP_FULL, "map_full", "the count map and the ring buffer were both full")                    \
    X(CHAIN_MISSING, "chain_missing", "the stack's frames never reached the collector")            \
    X(PROFILE_FULL, "profile_full", "the profile reached its size limit")                          \
    X(THREADS_FULL, "threads_full", "the table of waiting threads was full")                       \
    X(NESTED, "nested", "the CPU was taking another event's sample")

/* The sample's stack ends in [truncated]. */
#define TRUNCATION_REASONS(X)                                                                      \
    X(BAD_FRAME, "bad_frame", "a frame had no unwind table and no good frame pointer")             \
    X(NO_RULE, "no_rule", "code had no unwind information and was not known to keep a frame")      \
    X(NO_FILE, "no_file", "a file of code could not be read")                                      \
    X(STACK_READ, "stack_read", "a stack page was not in memory")                                  \
    X(TOO_DEEP, "too_deep", "the stack was deeper than the limit")                                 \
    X(NOT_CODE, "not_code", "an address was in no known executable mapping")                       \
    X(COPY_BUDGET, "copy_budget", "stack copies had used up their budget")                         \
    X(COPY_SHORT, "copy_short", "the stack went on past its copy")                                 \
    X(NO_TABLE, "no_table", "too many stacks were waiting for unwind tables")                      \
    X(UNSUPPORTED_RULE, "unsupported_rule", "call frame information had an unsupported form")      \
    X(CORRUPT_TABLE, "corrupt_table", "call frame information was corrupt")                        \
    X(REMAPPED, "remapped", "a library had just been replaced by another")                         \
    X(KERNEL_WALK, "kernel_walk", "this kernel allows only its own frame-pointer walk")            \
    X(FOREIGN_ABI, "foreign_abi", "the process was a 32-bit one")                                  \
    X(RUNTIME_PLACE, "runtime_place", "a language runtime's frames had no known native caller")    \
    X(RUNTIME_FRAME, "runtime_frame", "a language runtime's frame could not be read")

enum loss_reason {
#define X(name, key, text) LOSS_##name,
    LOSS_REASONS(X)
#undef X
    LOSS_REASON_COUNT
};

enum truncation_reason {
#define X(name, key, text) TRUNCATED_##name,
    TRUNCATION_REASONS(X)
#undef X
    TRUNCATION_REASON_COUNT
};

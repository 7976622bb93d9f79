/* One chunk's unwind table, in userspace. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/unwind_table.h"
#include "base/bytes.h"

/* One allocation, released with free. It has at least one row, and every row has a rule. */
struct unwind_table {
    uint32_t row_count;
    uint32_t rule_count;
    struct unwind_rule rules[]; /* the rows follow */
};

static inline const struct unwind_row *unwind_table_rows(const struct unwind_table *table)
{
    return (const struct unwind_row *)(table->rules + table->rule_count);
}

static inline size_t unwind_table_bytes(const struct unwind_table *table)
{
    return sizeof(*table) + table->rule_count * sizeof(struct unwind_rule) +
           table->row_count * sizeof(struct unwind_row);
}

/* A table with one rule, which has only a kind, for the whole chunk. */
struct unwind_table *unwind_table_uniform(enum rule_kind kind);

/* Checks untrusted bytes that hold a table, and copies them. Returns NULL where they are wrong. */
struct unwind_table *unwind_table_decode(struct span bytes);

const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint16_t offset);

/* Whether the frame pointer points to this frame's own record, so that it leads to the caller. */
bool unwind_rule_keeps_frame(const struct unwind_rule *rule);

/* Whether the frame pointer may hold anything here, and not even an outer function's record. */
bool unwind_rule_may_reuse_fp(const struct unwind_rule *rule);

/* Whether walk_jit_edge_step, where it takes a step out of this frame, finds the true caller. */
bool unwind_rule_allows_edge_step(const struct unwind_rule *rule);

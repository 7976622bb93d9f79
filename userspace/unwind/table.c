#include "unwind/table.h"

#include <stdlib.h>
#include <string.h>

#include "arch/arch.h"

struct unwind_table *unwind_table_uniform(enum rule_kind kind)
{
    struct unwind_table *table =
        xcalloc(1, sizeof(*table) + sizeof(struct unwind_rule) + sizeof(struct unwind_row));

    table->row_count = table->rule_count = 1;
    table->rules[0].kind = kind;
    return table;
}

static bool rule_is_valid(const struct unwind_rule *rule)
{
    bool has_index = rule->kind == RULE_DEREFERENCE && rule->index != RULE_NO_INDEX;

    if (rule->kind > RULE_CORRUPT || rule->base >= ARCH_REGISTER_COUNT ||
        (has_index && rule->index >= ARCH_REGISTER_COUNT))
        return false;
    for (unsigned which = 0; which < SAVED_REGISTER_COUNT; which++) {
        if (RULE_SAVED_HOW(rule, which) == SAVED_IN_REGISTER &&
            rule->saved[which] != RULE_LOST_REGISTER &&
            (uint16_t)rule->saved[which] >= ARCH_REGISTER_COUNT)
            return false;
    }
    return true;
}

struct unwind_table *unwind_table_decode(struct span bytes)
{
    struct unwind_table header;

    if (bytes.len < sizeof(header))
        return NULL;
    memcpy(&header, bytes.data, sizeof(header));
    if (!header.row_count || header.row_count > CHUNK_MAX_ROWS ||
        header.rule_count > CHUNK_MAX_RULES || unwind_table_bytes(&header) != bytes.len)
        return NULL;

    AUTO_FREE struct unwind_table *table = xmemdup(bytes.data, bytes.len);
    const struct unwind_row *rows = unwind_table_rows(table);

    for (uint32_t i = 0; i < table->rule_count; i++) {
        if (!rule_is_valid(&table->rules[i]))
            return NULL;
    }
    for (uint32_t i = 0; i < table->row_count; i++) {
        bool is_in_order = i ? rows[i].offset > rows[i - 1].offset : rows[i].offset == 0;

        if (!is_in_order || rows[i].rule >= table->rule_count)
            return NULL;
    }
    return TAKE(table);
}

const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint16_t offset)
{
    const struct unwind_row *rows = unwind_table_rows(table);
    uint32_t low = 0;

    /* In this form it compiles without a branch, which the CPU would mispredict half the time. */
    for (uint32_t count = table->row_count; count > 1; count -= count / 2)
        low = rows[low + count / 2].offset <= offset ? low + count / 2 : low;
    return &table->rules[rows[low].rule];
}

bool unwind_rule_keeps_frame(const struct unwind_rule *rule)
{
    uint32_t how = RULE_SAVED_HOW(rule, SAVED_FP);
    int32_t record = rule->saved[SAVED_FP];

    if (rule->kind == RULE_NONE || rule->saved_how & RULE_HAS_FRAME)
        return true;
    /* gcc puts a copy of the return address into the record of a frame that it has realigned. */
    if (how == SAVED_AT_BASE)
        return !record && rule->kind == RULE_DEREFERENCE && rule->base == ARCH_FP_REGISTER;
    if (how != SAVED_AT_CFA || RULE_SAVED_HOW(rule, SAVED_RETURN_ADDRESS) != SAVED_AT_CFA ||
        record + (int32_t)sizeof(uint64_t) != rule->saved[SAVED_RETURN_ADDRESS])
        return false;
    /* On arm64 compilers tell of a frame by the stack pointer, and store this pair for nothing
     * else.
     */
    return rule->base == ARCH_FP_REGISTER ? rule->cfa_offset == -record : ARCH_HAS_LINK_REGISTER;
}

bool unwind_rule_may_reuse_fp(const struct unwind_rule *rule)
{
    /* After an epilogue has restored it, compilers go on telling of its slot. */
    bool has_no_stack = rule->kind == RULE_OFFSET && rule->base == ARCH_SP_REGISTER &&
                        rule->cfa_offset == ARCH_CALL_PUSHES_BYTES &&
                        RULE_SAVED_HOW(rule, SAVED_FP) != SAVED_IN_REGISTER;

    /* A signal hands on the frame pointer of whatever it interrupted, which the walk never sees. */
    if (rule->kind >= RULE_UNKNOWN || rule->kind == RULE_SIGNAL)
        return true;
    return RULE_SAVED_HOW(rule, SAVED_FP) != SAVED_UNCHANGED && !has_no_stack &&
           !unwind_rule_keeps_frame(rule);
}

bool unwind_rule_allows_edge_step(const struct unwind_rule *rule)
{
    bool has_pushed_fp = RULE_SAVED_HOW(rule, SAVED_FP) == SAVED_AT_CFA &&
                         rule->cfa_offset == sizeof(struct frame_record) &&
                         rule->saved[SAVED_FP] == -rule->cfa_offset;

    if (rule->kind != RULE_OFFSET)
        return rule->kind == RULE_NONE;
    return rule->base == ARCH_SP_REGISTER &&
           (ARCH_HAS_LINK_REGISTER || rule->cfa_offset == ARCH_CALL_PUSHES_BYTES || has_pushed_fp);
}

/* One row of call frame information as DWARF sees it, cut down to the registers of a walk, and the
 * compact rule that says the same. */
#pragma once

#include "abi/unwind_table.h"
#include "base/bytes.h"

enum place_kind {
    PLACE_UNCHANGED,
    PLACE_UNDEFINED,
    PLACE_AT_CFA,      /* in memory at CFA + offset */
    PLACE_AT_REGISTER, /* in memory at the register + offset */
    PLACE_IS_CFA,      /* the value is CFA + offset */
    PLACE_IS_REGISTER, /* the value is the register + offset */
    PLACE_UNKNOWN,     /* an expression of another form */
};

struct place {
    enum place_kind kind;
    uint64_t reg;
    int64_t offset;
};

/* The places are in the order of enum saved_register, and the stack pointer's follows. */
#define PLACE_OF_SP SAVED_REGISTER_COUNT
#define PLACE_COUNT (SAVED_REGISTER_COUNT + 1)

struct cfi_state {
    uint64_t return_address_column;
    uint64_t cfa_register;
    int64_t cfa_offset;
    struct unwind_rule cfa_expression; /* RULE_NONE where the two above hold */
    struct place places[PLACE_COUNT];
};

/* A rule without saved registers. RULE_UNSUPPORTED for a form that we do not know. */
struct unwind_rule cfi_match_cfa_expression(struct span expression);

struct place cfi_match_place_expression(struct span expression, enum place_kind kind);

struct unwind_rule cfi_state_to_rule(const struct cfi_state *state);

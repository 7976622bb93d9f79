#include "unwind/cfi_state.h"

#include <dwarf.h>

#include "arch/arch.h"
#include "base/cursor.h"

#define FITS(value, type) ((value) == (type)(value))

static const struct unwind_rule unsupported = {.kind = RULE_UNSUPPORTED};

static bool accept(struct cursor *code, const uint8_t *bytes, size_t len)
{
    if (cursor_left(code) < len || memcmp(code->data + code->position, bytes, len) != 0)
        return false;
    code->position += len;
    return true;
}

#define ACCEPT(code, ...)                                                                          \
    accept(code, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static bool accept_register(struct cursor *code, uint8_t *reg, int32_t *offset)
{
    struct cursor rest = *code;
    uint8_t opcode = cursor_u8(&rest);
    uint64_t number =
        opcode == DW_OP_bregx ? cursor_uleb128(&rest) : (uint8_t)(opcode - DW_OP_breg0);
    int64_t value = cursor_sleb128(&rest);

    if (rest.failed || number >= ARCH_REGISTER_COUNT || !FITS(value, int32_t))
        return false;
    *reg = (uint8_t)number;
    *offset = (int32_t)value;
    *code = rest;
    return true;
}

static void match_plt(struct cursor *code, struct unwind_rule *rule)
{
    rule->kind = RULE_PLT;
    rule->cfa_addend = (int16_t)(cursor_u8(code) - DW_OP_lit0);
    if (rule->cfa_addend < 0 || rule->cfa_addend > DW_OP_lit31 - DW_OP_lit0 ||
        !ACCEPT(code, DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus))
        cursor_fail(code);
}

static void match_dereference(struct cursor *code, struct unwind_rule *rule)
{
    int32_t index_offset = 0;
    uint64_t addend = 0;

    rule->kind = RULE_DEREFERENCE;
    rule->index = RULE_NO_INDEX;
    if (accept_register(code, &rule->index, &index_offset) &&
        (index_offset || !ACCEPT(code, DW_OP_lit8, DW_OP_mul, DW_OP_plus)))
        cursor_fail(code);
    if (!ACCEPT(code, DW_OP_deref))
        cursor_fail(code);
    if (ACCEPT(code, DW_OP_plus_uconst))
        addend = cursor_uleb128(code);
    if (addend > INT16_MAX)
        cursor_fail(code);
    rule->cfa_addend = (int16_t)addend;
}

struct unwind_rule cfi_match_cfa_expression(struct span expression)
{
    struct cursor code = cursor_over(expression);
    struct unwind_rule rule = {.kind = RULE_OFFSET};

    if (!accept_register(&code, &rule.base, &rule.cfa_offset))
        return unsupported;
    if (ARCH_CALL_PUSHES_BYTES &&
        ACCEPT(&code, DW_OP_breg0 + ARCH_RETURN_ADDRESS_COLUMN, 0, DW_OP_lit15, DW_OP_and))
        match_plt(&code, &rule);
    else if (cursor_left(&code))
        match_dereference(&code, &rule);
    return code.failed || cursor_left(&code) ? unsupported : rule;
}

struct place cfi_match_place_expression(struct span expression, enum place_kind kind)
{
    struct cursor code = cursor_over(expression);
    uint8_t reg;
    int32_t offset;

    if (!accept_register(&code, &reg, &offset) || cursor_left(&code))
        return (struct place){.kind = PLACE_UNKNOWN};
    return (struct place){kind, reg, offset};
}

static struct unwind_rule offset_rule(uint64_t reg, int64_t offset)
{
    if (reg >= ARCH_REGISTER_COUNT || !FITS(offset, int32_t))
        return unsupported;
    return (struct unwind_rule){
        .kind = RULE_OFFSET, .base = (uint8_t)reg, .cfa_offset = (int32_t)offset};
}

/* In longjmp and setcontext, DWARF's CFA is the address of the saved registers, and the stack
 * pointer has a place of its own. Ours is always the caller's stack pointer. */
static struct unwind_rule move_cfa_to_sp(struct unwind_rule cfa, struct place *places)
{
    if (cfa.kind != RULE_OFFSET)
        return unsupported;
    for (struct place *place = places; place < places + PLACE_COUNT; place++) {
        if (place->kind != PLACE_AT_CFA && place->kind != PLACE_IS_CFA)
            continue;
        place->kind = place->kind == PLACE_AT_CFA ? PLACE_AT_REGISTER : PLACE_IS_REGISTER;
        place->reg = cfa.base;
        if (__builtin_add_overflow(place->offset, cfa.cfa_offset, &place->offset))
            return unsupported;
    }

    const struct place *sp = &places[PLACE_OF_SP];
    struct unwind_rule rule = offset_rule(sp->reg, sp->offset);

    if (sp->kind == PLACE_IS_REGISTER)
        return rule;
    if (sp->kind != PLACE_AT_REGISTER || rule.kind != RULE_OFFSET)
        return unsupported;
    rule.kind = RULE_DEREFERENCE;
    rule.index = RULE_NO_INDEX;
    return rule;
}

/* With only the return address left on the stack, no register can be saved there. gcc leaves the
 * places of a realigned frame standing at its last instruction. */
static bool has_empty_frame(const struct unwind_rule *rule)
{
    return rule->kind == RULE_OFFSET && rule->base == ARCH_SP_REGISTER &&
           rule->cfa_offset == ARCH_CALL_PUSHES_BYTES;
}

static bool set_saved(struct unwind_rule *rule, unsigned which, const struct place *place)
{
    int64_t number = place->offset;
    enum saved_how how;
    uint8_t flags = 0;

    if (place->kind == PLACE_UNCHANGED)
        return which != SAVED_RETURN_ADDRESS;
    if (place->kind == PLACE_AT_CFA && !FITS(number, int16_t) && rule->kind == RULE_OFFSET &&
        FITS(number, int32_t)) {
        how = SAVED_AT_BASE; /* gcc for arm64 saves registers at the bottom of a large frame */
        number += rule->cfa_offset;
    } else if (place->kind == PLACE_AT_CFA) {
        how = SAVED_AT_CFA;
    } else if (place->kind == PLACE_AT_REGISTER && place->reg == rule->base) {
        how = SAVED_AT_BASE;
    } else if (place->kind == PLACE_AT_REGISTER && place->reg == ARCH_FP_REGISTER &&
               which == SAVED_FP && !has_empty_frame(rule)) {
        how = SAVED_AT_BASE;
        flags = RULE_FP_AT_FP;
    } else if (place->kind == PLACE_IS_REGISTER && !place->offset &&
               place->reg < ARCH_REGISTER_COUNT) {
        how = SAVED_IN_REGISTER;
        number = (int64_t)place->reg;
    } else {
        return false;
    }
    if (!FITS(number, int16_t))
        return false;
    rule->saved[which] = (int16_t)number;
    rule->saved_how |= (uint8_t)(how << 2 * which | flags);
    return true;
}

static bool is_signal_frame(const struct unwind_rule *cfa, const struct place *return_address)
{
    return cfa->kind == RULE_DEREFERENCE && cfa->base == ARCH_SP_REGISTER &&
           cfa->cfa_offset == (int32_t)(ARCH_SIGNAL_REGISTERS_OFFSET +
                                        arch_signal_register_offset(ARCH_SP_REGISTER)) &&
           !cfa->cfa_addend && cfa->index == RULE_NO_INDEX &&
           return_address->kind == PLACE_AT_REGISTER && return_address->reg == ARCH_SP_REGISTER &&
           return_address->offset == ARCH_SIGNAL_REGISTERS_OFFSET + ARCH_SIGNAL_IP_OFFSET;
}

/* glibc's lazy binding for arm64 leaves out of its CFA the two words that the PLT has pushed. */
static void take_in_plt_words(struct unwind_rule *rule, struct place *places)
{
    const int32_t pushed_bytes = 2 * sizeof(uint64_t);

    if (rule->kind != RULE_OFFSET || rule->cfa_offset > INT16_MAX ||
        places[SAVED_RETURN_ADDRESS].kind != PLACE_AT_CFA ||
        places[SAVED_RETURN_ADDRESS].offset != sizeof(uint64_t))
        return;
    rule->cfa_offset += pushed_bytes;
    for (struct place *place = places; place < places + PLACE_COUNT; place++) {
        if (place->kind == PLACE_AT_CFA && FITS(place->offset, int32_t))
            place->offset -= pushed_bytes;
    }
    if (!rule->cfa_offset) /* it has just popped them */
        places[SAVED_RETURN_ADDRESS] = (struct place){PLACE_IS_REGISTER, .reg = ARCH_LINK_REGISTER};
}

/* glibc's setcontext and longjmp for arm64 call the buffer in x0 their frame, and do not say where
 * the stack pointer is. The x30 in it is not where setcontext is going, and longjmp's is mangled.
 */
static bool is_context_switch(const struct cfi_state *state)
{
    const struct place *return_address = &state->places[SAVED_RETURN_ADDRESS];

    return return_address->kind == PLACE_AT_CFA && return_address->offset > 0 &&
           !state->cfa_register && !state->cfa_offset && ARCH_HAS_LINK_REGISTER;
}

struct unwind_rule cfi_state_to_rule(const struct cfi_state *state)
{
    struct unwind_rule rule = state->cfa_expression;
    struct place places[PLACE_COUNT];
    const struct place *sp = &places[PLACE_OF_SP];

    memcpy(places, state->places, sizeof(places));
    if (places[SAVED_RETURN_ADDRESS].kind == PLACE_UNDEFINED)
        return (struct unwind_rule){.kind = RULE_ENTRY};
    if (ARCH_HAS_LINK_REGISTER && places[SAVED_RETURN_ADDRESS].kind == PLACE_UNCHANGED)
        places[SAVED_RETURN_ADDRESS] =
            (struct place){PLACE_IS_REGISTER, .reg = state->return_address_column};
    if (rule.kind == RULE_NONE)
        rule = offset_rule(state->cfa_register, state->cfa_offset);
    if (ARCH_HAS_LINK_REGISTER)
        take_in_plt_words(&rule, places);
    if (is_signal_frame(&rule, &places[SAVED_RETURN_ADDRESS]))
        return (struct unwind_rule){.kind = RULE_SIGNAL};
    if (sp->kind != PLACE_UNCHANGED && (sp->kind != PLACE_IS_CFA || sp->offset))
        rule = move_cfa_to_sp(rule, places);
    else if (is_context_switch(state))
        return unsupported;
    if (rule.kind == RULE_UNSUPPORTED ||
        !set_saved(&rule, SAVED_RETURN_ADDRESS, &places[SAVED_RETURN_ADDRESS]))
        return unsupported;

    /* A stale frame pointer would lead a caller to a frame that is not its own. The extra register
     * leads only out of the dynamic linker, whose callees all describe it. */
    if (!set_saved(&rule, SAVED_FP, &places[SAVED_FP]) &&
        !(has_empty_frame(&rule) && places[SAVED_FP].kind == PLACE_AT_REGISTER))
        return unsupported;
    set_saved(&rule, SAVED_EXTRA, &places[SAVED_EXTRA]);
    return rule;
}

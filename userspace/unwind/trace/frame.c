#include "unwind/trace/frame.h"

#include <string.h>

#define SP ARCH_SP_REGISTER
#define FP ARCH_FP_REGISTER
#define WORD_BYTES 8
#define CALL_ALIGNMENT_BYTES 16
#define FRAME_MAX_BYTES (1 << 28)
#define MAX_SHIFT 4

static const struct value unknown = {0};

/* Where each saved register is at a function's entry. x86-64's return address is in none. */
static const int8_t homes[SAVED_REGISTER_COUNT] = {
    [SAVED_RETURN_ADDRESS] = ARCH_HAS_LINK_REGISTER ? ARCH_LINK_REGISTER : NO_REGISTER,
    [SAVED_FP] = FP,
    [SAVED_EXTRA] = ARCH_EXTRA_REGISTER,
};

static struct value value_of(enum value_kind kind, int64_t number)
{
    return (struct value){kind, .number = number};
}

static bool is_on_stack(struct value value)
{
    return value.kind == VALUE_STACK || value.kind == VALUE_REALIGNED;
}

static bool is_callers(struct value value, enum saved_register which)
{
    return value.kind == VALUE_CALLERS && value.number == which;
}

static bool fits_16_bits(int64_t number)
{
    return number == (int16_t)number;
}

struct value frame_value(const struct frame *frame, int reg)
{
    if (reg == NO_REGISTER)
        return value_of(VALUE_NUMBER, 0);
    return frame->tracked >> reg & 1 ? frame->values[reg] : unknown;
}

static void set_value(struct frame *frame, int reg, struct value value)
{
    if (reg == NO_REGISTER)
        return;
    frame->values[reg] = value;
    frame->tracked &= ~(1ULL << reg);
    frame->tracked |= (uint64_t)(value.kind != VALUE_UNKNOWN) << reg;
}

#define FOR_EACH_TRACKED(reg, frame)                                                               \
    for (int reg = 0; reg < ARCH_REGISTER_COUNT; reg++)                                            \
        if ((frame)->tracked >> reg & 1)

#define FOR_EACH_SLOT(slot, frame)                                                                 \
    for (typeof(&(frame)->slots[0]) slot = (frame)->slots;                                         \
         slot < (frame)->slots + (frame)->slot_count; slot++)

static struct value plus(struct value value, int64_t addend)
{
    if (!addend)
        return value;
    value.number += addend;
    if (is_on_stack(value))
        return value.number > -FRAME_MAX_BYTES && value.number < FRAME_MAX_BYTES ? value : unknown;
    return value.kind == VALUE_NUMBER && value.number == (uint32_t)value.number ? value : unknown;
}

static int slot_at(const struct frame *frame, struct value place)
{
    FOR_EACH_SLOT(slot, frame) {
        if (slot->place_kind == place.kind && slot->place == place.number)
            return (int)(slot - frame->slots);
    }
    return -1;
}

static struct value read_word(const struct frame *frame, struct value place)
{
    int i = slot_at(frame, place);

    if (i >= 0)
        return value_of(frame->slots[i].content_kind, frame->slots[i].content);
    return place.kind == VALUE_NUMBER && place.number ? value_of(VALUE_POINTER, place.number)
                                                      : unknown;
}

static const struct slot *slot_of(const struct frame *frame, enum value_kind kind, int which)
{
    FOR_EACH_SLOT(slot, frame) {
        if (slot->content_kind == kind && (kind != VALUE_CALLERS || slot->content == which))
            return slot;
    }
    return NULL;
}

static void add_slot(struct frame *frame, struct value place, struct value content)
{
    frame->saved |= (uint8_t)(content.kind == VALUE_CALLERS ? 1 << content.number : 0);
    if (frame->slot_count < FRAME_MAX_SLOTS)
        frame->slots[frame->slot_count++] =
            (struct slot){place.kind, content.kind, .place = (int32_t)place.number,
                          .content = (int32_t)content.number};
}

static void remove_slot(struct frame *frame, struct slot *slot)
{
    memmove(slot, slot + 1, (size_t)(frame->slots + --frame->slot_count - slot) * sizeof(*slot));
}

static bool keeps_record(const struct frame *frame)
{
    struct value fp = frame_value(frame, FP);

    return fp.kind == VALUE_STACK && is_callers(read_word(frame, fp), SAVED_FP);
}

static bool set_base(struct unwind_rule *rule, const struct frame *frame, int reg)
{
    struct value value = frame_value(frame, reg);

    if (value.kind != VALUE_STACK)
        return false;
    *rule = (struct unwind_rule){
        .kind = RULE_OFFSET, .base = (uint8_t)reg, .cfa_offset = (int32_t)-value.number};
    return true;
}

/* A realigned frame may keep the old stack pointer in one of its words. */
static bool set_base_in_slot(struct unwind_rule *rule, const struct frame *frame)
{
    const struct slot *slot = slot_of(frame, VALUE_STACK, 0);
    struct value fp = frame_value(frame, FP);
    int reg = fp.kind == VALUE_REALIGNED && is_callers(read_word(frame, fp), SAVED_FP) ? FP : SP;
    struct value base = frame_value(frame, reg);

    if (!slot || slot->place_kind != VALUE_REALIGNED || base.kind != VALUE_REALIGNED ||
        !fits_16_bits(-slot->content))
        return false;
    *rule = (struct unwind_rule){.kind = RULE_DEREFERENCE,
                                 .base = (uint8_t)reg,
                                 .cfa_offset = (int32_t)(slot->place - base.number),
                                 .cfa_addend = (int16_t)-slot->content,
                                 .index = RULE_NO_INDEX};
    return true;
}

static bool set_cfa(struct unwind_rule *rule, const struct frame *frame)
{
    if (set_base(rule, frame, keeps_record(frame) ? FP : SP) || set_base_in_slot(rule, frame) ||
        set_base(rule, frame, frame->sp_copy))
        return true;
    FOR_EACH_TRACKED(reg, frame) {
        if (set_base(rule, frame, reg))
            return true;
    }
    return false;
}

static bool set_saved(struct unwind_rule *rule, unsigned which, enum saved_how how, int64_t number)
{
    if (!fits_16_bits(number))
        return false;
    rule->saved[which] = (int16_t)number;
    rule->saved_how |= (uint8_t)(how << 2 * which);
    return true;
}

static bool set_saved_in_slot(struct unwind_rule *rule, const struct frame *frame, unsigned which,
                              const struct slot *slot)
{
    struct value base = frame_value(frame, rule->base), fp = frame_value(frame, FP);

    if (slot->place_kind == VALUE_STACK && set_saved(rule, which, SAVED_AT_CFA, slot->place))
        return true;
    if (base.kind == slot->place_kind)
        return set_saved(rule, which, SAVED_AT_BASE, slot->place - base.number);
    if (which != SAVED_FP || fp.kind != slot->place_kind ||
        !set_saved(rule, which, SAVED_AT_BASE, slot->place - fp.number))
        return false;
    rule->saved_how |= RULE_FP_AT_FP;
    return true;
}

/* The slot comes first, since the register may change before a loop comes round. */
static bool locate(struct unwind_rule *rule, const struct frame *frame, unsigned which)
{
    const struct slot *slot = slot_of(frame, VALUE_CALLERS, (int)which);
    bool is_home = is_callers(frame_value(frame, homes[which]), which);

    if (slot && !(is_home && slot->was_reloaded) && set_saved_in_slot(rule, frame, which, slot))
        return true;
    if (is_home)
        return which != SAVED_RETURN_ADDRESS ||
               set_saved(rule, which, SAVED_IN_REGISTER, homes[which]);
    FOR_EACH_TRACKED(reg, frame) {
        if (is_callers(frame->values[reg], which))
            return set_saved(rule, which, SAVED_IN_REGISTER, reg);
    }
    /* An assembly subroutine may use a register that its caller has saved for it. */
    return which != SAVED_RETURN_ADDRESS &&
           set_saved(rule, which, SAVED_IN_REGISTER, RULE_LOST_REGISTER);
}

static void update_rule(struct frame *frame)
{
    struct unwind_rule rule;
    bool is_found = set_cfa(&rule, frame);

    for (unsigned which = 0; which < SAVED_REGISTER_COUNT && is_found; which++)
        is_found = locate(&rule, frame, which);
    frame->rule = is_found ? rule : (struct unwind_rule){.kind = RULE_UNKNOWN};
}

struct frame frame_with_slots(int base, int32_t depth_bytes,
                              const int32_t places[SAVED_REGISTER_COUNT])
{
    struct frame frame = {.sp_copy = NO_REGISTER,
                          .has_grown = depth_bytes > ARCH_CALL_PUSHES_BYTES};

    for (unsigned which = 0; which < SAVED_REGISTER_COUNT; which++) {
        if (places[which] < 0)
            add_slot(&frame, value_of(VALUE_STACK, places[which]), value_of(VALUE_CALLERS, which));
        else if (homes[which] != NO_REGISTER)
            set_value(&frame, homes[which], value_of(VALUE_CALLERS, which));
    }
    set_value(&frame, base, value_of(VALUE_STACK, -depth_bytes));
    update_rule(&frame);
    return frame;
}

struct frame frame_at_entry(void)
{
    const int32_t places[SAVED_REGISTER_COUNT] = {[SAVED_RETURN_ADDRESS] = -ARCH_CALL_PUSHES_BYTES};

    return frame_with_slots(SP, ARCH_CALL_PUSHES_BYTES, places);
}

struct unwind_rule frame_bare_rule(int32_t depth_bytes)
{
    struct unwind_rule rule = {
        .kind = RULE_OFFSET, .base = SP, .cfa_offset = depth_bytes + ARCH_CALL_PUSHES_BYTES};

    if (ARCH_HAS_LINK_REGISTER)
        set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_IN_REGISTER, ARCH_LINK_REGISTER);
    else
        set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_AT_CFA, -WORD_BYTES);
    return rule;
}

static bool rule_reads(const struct unwind_rule *rule, int reg)
{
    bool reads = reg == rule->base || reg == SP || (reg == FP && rule->saved_how & RULE_FP_AT_FP);

    for (unsigned which = 0; which < SAVED_REGISTER_COUNT; which++) {
        reads |= RULE_SAVED_HOW(rule, which) == SAVED_UNCHANGED && reg == homes[which];
        reads |= RULE_SAVED_HOW(rule, which) == SAVED_IN_REGISTER && reg == rule->saved[which];
    }
    return reads;
}

void frame_generalize(struct frame *frame)
{
    FOR_EACH_TRACKED(reg, frame) {
        if (!rule_reads(&frame->rule, reg))
            set_value(frame, reg, unknown);
    }
}

/* A slot that the stack pointer has passed is free for a signal to write over. */
static void move_sp(struct frame *frame, struct value to)
{
    struct value from = frame_value(frame, SP);

    if (is_on_stack(to) && (from.kind != to.kind || to.number > from.number)) {
        for (int i = frame->slot_count; i--;) {
            struct slot *slot = &frame->slots[i];

            if (slot->place_kind == to.kind ? slot->place < to.number : to.kind == VALUE_STACK)
                remove_slot(frame, slot);
        }
    }
    frame->has_grown |= to.kind != VALUE_STACK || to.number < -ARCH_CALL_PUSHES_BYTES;
    set_value(frame, SP, to);
}

/* The stack pointer moves by an amount that only a run could tell. */
static void realign(struct frame *frame)
{
    if (frame_value(frame, SP).kind != VALUE_STACK)
        return move_sp(frame, unknown);
    /* Any other pointer into the stack may differ on another path. */
    FOR_EACH_TRACKED(reg, frame) {
        if (is_on_stack(frame->values[reg]) && reg != SP && reg != frame->sp_copy &&
            !(reg == FP && keeps_record(frame)))
            set_value(frame, reg, unknown);
    }
    move_sp(frame, value_of(VALUE_REALIGNED, 0));
}

static struct value sum(const struct frame *frame, const struct action *action)
{
    struct value base = frame_value(frame, action->base);
    struct value other = frame_value(frame, action->other);
    int shift = action->number & ~SHIFT_OF_SIGNED;
    int64_t scale = (action->kind == ACTION_ADD ? 1 : -1) * (1LL << shift % WORD_BYTES);

    if (shift > MAX_SHIFT)
        return unknown;
    /* arm64 makes a large frame by a register. On x86-64 that is alloca, and goes by the path. */
    if (other.kind == VALUE_NUMBER && base.kind != VALUE_ENTRY &&
        (ARCH_HAS_LINK_REGISTER || !is_on_stack(base)))
        return plus(base, other.number * scale);
    if (base.kind == VALUE_ENTRY && scale == 1) {
        struct value entry = base;

        base = other;
        other = entry;
    }
    if (base.kind != VALUE_NUMBER || other.kind != VALUE_ENTRY || other.origin)
        return unknown;
    other.origin = (uint32_t)base.number;
    other.scale = (int8_t)scale;
    if (action->number & SHIFT_OF_SIGNED && other.entry_bytes > 0)
        other.entry_bytes = (int8_t)-other.entry_bytes;
    return other;
}

static struct value evaluate(const struct frame *frame, const struct action *action,
                             uint64_t address)
{
    struct value operand = frame_value(frame, action->base);

    switch (action->kind) {
    case ACTION_COPY:
        return plus(operand, action->number);
    case ACTION_LOAD:
        return read_word(frame, plus(operand, action->number));
    case ACTION_ADDRESS:
        return plus(value_of(VALUE_NUMBER, 1), (int64_t)(uint32_t)address + action->number - 1);
    case ACTION_PAGE:
        return plus(value_of(VALUE_NUMBER, (uint32_t)address & -4096u), action->number * 4096LL);
    case ACTION_LOAD_ENTRY:
        operand = plus(operand, action->number);
        return operand.kind == VALUE_NUMBER && operand.number
                   ? (struct value){VALUE_ENTRY, action->other, 1, 0, operand.number}
                   : unknown;
    default:
        return sum(frame, action);
    }
}

/* Only one copy of each value is kept: later ones are arguments, or in a jmp_buf. */
static bool store(struct frame *frame, const struct action *action)
{
    struct value place = plus(frame_value(frame, action->base), action->number);
    struct value content = frame_value(frame, action->reg);

    if (!is_on_stack(place))
        return false;

    int old = slot_at(frame, place);

    if (old >= 0)
        remove_slot(frame, &frame->slots[old]);

    bool is_base = content.kind == VALUE_STACK && (uint8_t)action->reg == frame->rule.base &&
                   frame->rule.kind == RULE_OFFSET && action->reg != SP;
    const struct slot *copy = slot_of(frame, content.kind, (int)content.number);

    if (!is_base && content.kind != VALUE_CALLERS)
        return old >= 0;
    if (copy && copy->was_reloaded && (is_base || action->reg == homes[content.number]))
        remove_slot(frame, &frame->slots[copy - frame->slots]);
    if (!copy || !slot_of(frame, content.kind, (int)content.number))
        add_slot(frame, place, content);
    return true;
}

/* No function writes over a register that it has yet to restore, or saves the link register twice.
 */
static bool may_store(const struct frame *frame, const struct action *action)
{
    int i = slot_at(frame, plus(frame_value(frame, action->base), action->number));
    struct value content = frame_value(frame, action->reg);

    return content.kind != VALUE_STALE_LINK &&
           (i < 0 || frame->slots[i].content_kind != VALUE_CALLERS ||
            frame->slots[i].was_reloaded || is_callers(content, frame->slots[i].content));
}

static bool assign_sp(struct frame *frame, const struct action *action, struct value value)
{
    bool is_own = action->base == SP && action->kind != ACTION_LOAD;

    if (is_on_stack(value))
        move_sp(frame, value);
    else if (is_own && action->kind != ACTION_COPY)
        realign(frame);
    else if (is_own || keeps_record(frame) || frame->rule.base == FP)
        move_sp(frame, unknown);
    else
        frame->tracked = frame->slot_count = 0; /* it has gone to another stack */
    return value.kind != VALUE_CALLERS && (value.kind != VALUE_STACK || value.number <= 0);
}

/* Before a realignment, code keeps the stack pointer itself, or the CFA. */
static bool is_sp_copy(const struct frame *frame, const struct action *action, struct value value)
{
    if (value.kind != VALUE_STACK || action->reg == SCRATCH_REGISTER)
        return false;
    if (frame_value(frame, SP).kind != VALUE_STACK)
        return frame_value(frame, frame->sp_copy).kind != VALUE_STACK;

    bool is_safer = frame->sp_copy == NO_REGISTER ||
                    ARCH_CALLEE_KEEPS_REGISTERS >> action->reg & 1 ||
                    frame_value(frame, frame->sp_copy).kind != VALUE_STACK ||
                    !(ARCH_CALLEE_KEEPS_REGISTERS >> frame->sp_copy & 1);

    return action->kind == ACTION_COPY && action->base == SP &&
           (!action->number || (!value.number && is_safer));
}

static bool matters(struct value value)
{
    return is_on_stack(value) || value.kind == VALUE_CALLERS;
}

bool frame_apply(struct frame *frame, const struct instruction *instruction, uint64_t address)
{
    bool has_changed = false;

    for (size_t i = 0; i < instruction->action_count; i++) {
        const struct action *action = &instruction->actions[i];

        if (action->kind == ACTION_COMPARE)
            continue;
        if (action->kind == ACTION_STORE) {
            if (!may_store(frame, action))
                return false;
            has_changed |= store(frame, action);
        } else if (action->reg == SP) {
            has_changed = true;
            if (!assign_sp(frame, action, evaluate(frame, action, address)))
                return false;
        } else {
            struct value value = evaluate(frame, action, address);

            if (action->kind == ACTION_LOAD && matters(value))
                frame->slots[slot_at(frame, plus(frame_value(frame, action->base), action->number))]
                    .was_reloaded = true;
            if (is_sp_copy(frame, action, value))
                frame->sp_copy = action->reg;
            else if (action->reg == frame->sp_copy && frame->rule.base == SP)
                frame->sp_copy = NO_REGISTER;
            has_changed |= matters(value) || matters(frame_value(frame, action->reg));
            set_value(frame, action->reg, value);
        }
    }
    if (instruction->written >> SP & 1) {
        realign(frame);
        has_changed = true;
    }
    for (uint64_t lost = frame->tracked & instruction->written & ~(1ULL << SP); lost;
         lost &= lost - 1) {
        has_changed |= matters(frame->values[__builtin_ctzll(lost)]);
        set_value(frame, __builtin_ctzll(lost), unknown);
    }
    if (has_changed)
        update_rule(frame);
    return true;
}

/* Code reads a register after a call only if the callee keeps it, so constants may stay. Copies
 * of the stack pointer go, lest a rule come to rest on one that the code has no more use for. */
void frame_return_from_call(struct frame *frame)
{
    if (ARCH_HAS_LINK_REGISTER) {
        set_value(frame, ARCH_LINK_REGISTER, value_of(VALUE_STALE_LINK, 0));
        update_rule(frame);
    }
    FOR_EACH_TRACKED(reg, frame) {
        if ((reg == ARCH_RESULT_REGISTER ||
             (matters(frame->values[reg]) && !(ARCH_CALLEE_KEEPS_REGISTERS >> reg & 1))) &&
            !rule_reads(&frame->rule, reg))
            set_value(frame, reg, unknown);
    }
}

static bool finds_saved(const struct frame *frame, const struct unwind_rule *rule, unsigned which)
{
    struct value base = frame_value(frame, rule->base);
    int64_t number = rule->saved[which];
    bool is_lost = RULE_SAVED_HOW(&frame->rule, which) == SAVED_IN_REGISTER &&
                   frame->rule.saved[which] == RULE_LOST_REGISTER;
    bool is_home = is_callers(frame_value(frame, homes[which]), which);

    switch (RULE_SAVED_HOW(rule, which)) {
    case SAVED_UNCHANGED:
        return is_home || is_lost;
    case SAVED_IN_REGISTER:
        return number == RULE_LOST_REGISTER || (number >= 0 && number < ARCH_REGISTER_COUNT &&
                                                is_callers(frame_value(frame, (int)number), which));
    case SAVED_AT_CFA:
        base = value_of(VALUE_STACK, 0);
        break;
    default:
        if (which == SAVED_FP && rule->saved_how & RULE_FP_AT_FP)
            base = frame_value(frame, FP);
    }

    struct value place = plus(base, number), sp = frame_value(frame, SP);

    /* Compilers go on telling of a slot that an epilogue has popped. */
    return is_callers(read_word(frame, place), which) ||
           (is_home && place.kind == sp.kind && place.number < sp.number);
}

bool frame_agrees(const struct frame *frame, const struct unwind_rule *rule)
{
    if (!memcmp(rule, &frame->rule, sizeof(*rule)))
        return true;
    if (rule->base >= ARCH_REGISTER_COUNT)
        return false;

    struct value cfa = plus(frame_value(frame, rule->base), rule->cfa_offset);

    if (rule->kind == RULE_DEREFERENCE && rule->index == RULE_NO_INDEX)
        cfa = plus(read_word(frame, cfa), rule->cfa_addend);
    else if (rule->kind != RULE_OFFSET && rule->kind != RULE_PLT && rule->kind != RULE_CLONE)
        return false;
    return cfa.kind == VALUE_STACK && !cfa.number &&
           finds_saved(frame, rule, SAVED_RETURN_ADDRESS) && finds_saved(frame, rule, SAVED_FP) &&
           (RULE_SAVED_HOW(rule, SAVED_EXTRA) == SAVED_UNCHANGED ||
            !slot_of(frame, VALUE_CALLERS, SAVED_EXTRA) || finds_saved(frame, rule, SAVED_EXTRA));
}

bool frame_is_level(const struct frame *frame, int bytes)
{
    struct value sp = frame_value(frame, SP);
    bool is_level = sp.kind == VALUE_STACK && sp.number == -bytes;

    for (unsigned which = SAVED_FP; which < SAVED_REGISTER_COUNT; which++)
        is_level &=
            !(frame->saved >> which & 1) || is_callers(frame_value(frame, homes[which]), which);
    return is_level;
}

bool frame_may_call_c(const struct frame *frame)
{
    struct value sp = frame_value(frame, SP);

    if (ARCH_HAS_LINK_REGISTER)
        return slot_of(frame, VALUE_CALLERS, SAVED_RETURN_ADDRESS);
    return sp.kind != VALUE_STACK || sp.number % CALL_ALIGNMENT_BYTES == 0;
}

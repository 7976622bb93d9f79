/* Go's frames on arm64. The return address is at the bottom of a frame, and the caller's frame
 * pointer is in the word below that, to which x29 points. */
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/go_painter.h"
#include "unwind/trace/frame.h"
#include "unwind/words_arm64.h"

#define WORD_BYTES 8
#define PROLOGUE_MAX_BYTES 192
#define GO_G_SCHED_OFFSET 56

#define MOV_SP_X20 0x9100029f
#define MOV_X3_LINK 0xaa1e03e3
#define SET_FP 0xd10023fd /* sub x29, sp, #8 */
#define CALL_X1 0xd63f0020
#define STORE_X3_IN_G 0xf9000383
#define LOAD_X6_FROM_M 0xf9400086
#define LOAD_FP_FROM_G 0xf940039d
#define LOAD_M_FROM_G 0xf9401b84    /* ldr x4, [x28, #48] */
#define LOAD_SP_FROM_G 0xf9401f80   /* ldr x0, [x28, #56] */
#define SAVE_PC_IN_G 0xf900239e     /* str x30, [x28, #64] */
#define LOAD_STACK_TOP 0xf9400484   /* ldr x4, [x4, #8] */
#define SAVE_G_AT_SP 0xf90003e4     /* str x4, [sp] */
#define SAVE_DEPTH_AT_SP 0xf90007e4 /* str x4, [sp, #8] */
#define SAVE_FP_IN_G 0xf900039d
#define BL 0x94000000

#define EXACTLY 0xffffffff
#define AT_ANY_OFFSET 0xffc003ff
#define TO_ANYWHERE 0xfc000000

struct painter {
    struct go_painter go;
    int32_t frame_bytes; /* as the prologue makes it; 0 without one */
    int32_t link_below;  /* the CFA, from `link_saved_address` on */
    int32_t fp_below;
    uint64_t link_saved_address; /* or UINT64_MAX, as are the next two */
    uint64_t fp_saved_address;
    uint64_t fp_set_address;
};

static const struct unwind_rule entry = {.kind = RULE_ENTRY};
static const struct unwind_rule unsupported = {.kind = RULE_UNSUPPORTED};

static uint32_t word_at(const struct painter *painter, uint64_t address)
{
    uint32_t word;

    go_table_read(painter->go.table, address, &word, sizeof(word));
    return word;
}

static uint64_t search_end(const struct painter *painter)
{
    return MIN(painter->go.function.end, painter->go.function.start + GO_ASSEMBLY_MAX_BYTES);
}

/* The address just after the first such instruction from `from` to `to`, or 0. */
static uint64_t after_in(const struct painter *painter, uint64_t from, uint64_t to, uint32_t word,
                         uint32_t mask)
{
    for (uint64_t at = from; from && at < to && at - from < GO_ASSEMBLY_MAX_BYTES;
         at += INSTRUCTION_BYTES) {
        if ((word_at(painter, at) & mask) == word)
            return at + INSTRUCTION_BYTES;
    }
    return 0;
}

static uint64_t after(const struct painter *painter, uint64_t from, uint32_t word, uint32_t mask)
{
    return after_in(painter, from, search_end(painter), word, mask);
}

static struct instruction decode(uint32_t word)
{
    return instruction_decode((struct span){(const uint8_t *)&word, sizeof(word)}, 0);
}

/* The address just after the next instruction that loads the stack pointer, or `from`. */
static uint64_t after_switch(const struct painter *painter, uint64_t from)
{
    for (uint64_t at = from; at < search_end(painter); at += INSTRUCTION_BYTES) {
        struct instruction instruction = decode(word_at(painter, at));

        if (instruction_writes(&instruction, ARCH_SP_REGISTER) &&
            instruction.actions[0].base != ARCH_SP_REGISTER)
            return at + INSTRUCTION_BYTES;
    }
    return from;
}

/* Of the load or store that ends at `address`. */
static int32_t offset_before(const struct painter *painter, uint64_t address)
{
    return (int32_t)(word_at(painter, address - INSTRUCTION_BYTES) >> 10 & 0xfff) * WORD_BYTES;
}

static void note_store(struct painter *painter, int reg, int32_t below, uint64_t address)
{
    if (reg == ARCH_LINK_REGISTER && painter->link_saved_address == UINT64_MAX) {
        painter->link_below = below;
        painter->link_saved_address = address;
    } else if (reg == ARCH_FP_REGISTER && painter->fp_saved_address == UINT64_MAX) {
        painter->fp_below = below;
        painter->fp_saved_address = address;
    }
}

/* A large frame is filled through x20 before it is made. asyncPreempt and crosscall2 make their
 * frames by hand, so the stores are read, and not assumed. */
static void read_prologue(struct painter *painter)
{
    const struct go_function *function = &painter->go.function;
    struct go_values size = go_values_begin(painter->go.table, function, function->frame_sizes);
    int32_t depth_bytes = 0;

    painter->link_saved_address = painter->fp_saved_address = painter->fp_set_address = UINT64_MAX;
    do {
        if (!go_values_next(painter->go.table, &size))
            return;
    } while (size.value <= 0);
    if (size.value > INT32_MAX / 2)
        return;
    painter->frame_bytes = size.value;
    if (word_at(painter, size.start - INSTRUCTION_BYTES) == MOV_SP_X20) {
        note_store(painter, ARCH_LINK_REGISTER, size.value, size.start);
        note_store(painter, ARCH_FP_REGISTER, size.value + WORD_BYTES, size.start);
    }
    for (uint64_t at = MAX(function->start, size.start - 2 * (uint64_t)INSTRUCTION_BYTES);
         at < MIN(size.end, size.start + PROLOGUE_MAX_BYTES); at += INSTRUCTION_BYTES) {
        uint32_t word = word_at(painter, at);
        struct instruction instruction = decode(word);

        if (at == size.start)
            depth_bytes = size.value;
        for (size_t i = 0; i < instruction.action_count; i++) {
            const struct action *action = &instruction.actions[i];

            if (action->kind == ACTION_STORE && action->base == ARCH_SP_REGISTER)
                note_store(painter, action->reg, depth_bytes - action->number,
                           at + INSTRUCTION_BYTES);
        }
        if (word == SET_FP) {
            painter->fp_set_address = at + INSTRUCTION_BYTES;
            /* Older releases' asyncPreempt stores it by a register's offset. */
            note_store(painter, ARCH_LINK_REGISTER, size.value, size.start);
            break;
        }
    }
}

static bool set_saved(struct unwind_rule *rule, enum saved_register which, enum saved_how how,
                      int64_t number)
{
    rule->saved[which] = (int16_t)number;
    rule->saved_how = (uint8_t)((rule->saved_how & ~(3 << 2 * which)) | how << 2 * which);
    return number == (int16_t)number;
}

/* Places count from the stack pointer, since a frame may be larger than a rule's offsets. */
static struct unwind_rule frame_rule(const struct painter *painter, enum rule_kind kind,
                                     uint64_t address, int32_t depth_bytes)
{
    struct unwind_rule rule = frame_bare_rule(depth_bytes);
    bool fits = depth_bytes >= 0 && depth_bytes <= INT32_MAX / 2;

    if (depth_bytes && address >= painter->link_saved_address)
        fits &= set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_AT_BASE,
                          (int64_t)depth_bytes - painter->link_below);
    if (depth_bytes && address >= painter->fp_saved_address)
        fits &= set_saved(&rule, SAVED_FP, SAVED_AT_BASE, (int64_t)depth_bytes - painter->fp_below);
    if (!fits)
        return unsupported;
    rule.kind = kind;
    if (kind == RULE_INJECTED)
        rule.cfa_offset += ARCH_GO_INJECTED_BYTES;
    return rule;
}

static struct unwind_rule switch_rule(const struct painter *painter)
{
    struct unwind_rule rule = {.kind = RULE_SWITCH,
                               .base = ARCH_FP_REGISTER,
                               .cfa_offset = painter->frame_bytes + WORD_BYTES};

    set_saved(&rule, SAVED_FP, SAVED_AT_BASE, 0);
    set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_AT_BASE, WORD_BYTES);
    return rule;
}

/* A function that needs more stack has no frame yet, and calls with its return address in x3. */
static void fill_call_of_morestack(const struct painter *painter, uint64_t from, uint64_t to)
{
    uint64_t call = after_in(painter, from, to, MOV_X3_LINK, EXACTLY);
    struct unwind_rule rule = frame_bare_rule(0);

    rule.saved[SAVED_RETURN_ADDRESS] = 3;
    if (call && (word_at(painter, call) & TO_ANYWHERE) == BL)
        go_fill(&painter->go, call, call + INSTRUCTION_BYTES, rule);
}

/* In a function that writes the stack pointer, a frame is found through x29, but for the last
 * instruction of its epilogue. */
static void fill_frames(const struct painter *painter, enum rule_kind kind, uint64_t end)
{
    const struct go_painter *go = &painter->go;
    struct go_values size = go_values_begin(go->table, &go->function, go->function.frame_sizes);

    end = MIN(end, go->region->address + go->region->code.len);
    while (go_values_next(go->table, &size) && size.start < end) {
        uint64_t to = MIN(size.end, end);
        uint64_t starts[] = {MAX(painter->link_saved_address, painter->fp_saved_address),
                             MIN(painter->link_saved_address, painter->fp_saved_address), 0};

        if (!size.value && size.start != go->function.start)
            fill_call_of_morestack(painter, size.start, to);
        if (size.value > 0 && go->function.flags & GO_WRITES_SP)
            go_fill(go, MAX(size.start, painter->fp_set_address),
                    MIN(to, size.end - INSTRUCTION_BYTES), switch_rule(painter));
        for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
            uint64_t from = MAX(size.start, starts[i]);

            if (from < to)
                go_fill(go, from, to, frame_rule(painter, kind, from, size.value));
        }
    }
}

static void fill_rest(const struct painter *painter, struct unwind_rule rule)
{
    go_fill(&painter->go, painter->go.function.start, painter->go.function.end, rule);
}

static struct unwind_rule goroutine_rule(const struct painter *painter)
{
    struct go_function other;
    uint64_t load = go_find_systemstack(&painter->go, &other)
                        ? after_in(painter, other.start, other.end, LOAD_X6_FROM_M, AT_ANY_OFFSET)
                        : 0;

    if (!load || !after_in(painter, other.start, other.end, LOAD_M_FROM_G, EXACTLY) ||
        !after_in(painter, other.start, other.end, LOAD_SP_FROM_G, EXACTLY))
        return unsupported;
    return (struct unwind_rule){.kind = RULE_GOROUTINE,
                                .base = ARCH_SP_REGISTER,
                                .cfa_offset = offset_before(painter, load)};
}

/* For a frame whose stack pointer the rule's kind finds. */
static struct unwind_rule with_own_frame(const struct painter *painter, struct unwind_rule rule)
{
    rule.cfa_addend = (int16_t)painter->frame_bytes;
    if (rule.kind == RULE_UNSUPPORTED || !painter->frame_bytes ||
        !set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_AT_CFA, -painter->frame_bytes) ||
        !set_saved(&rule, SAVED_FP, SAVED_AT_CFA, -painter->frame_bytes - WORD_BYTES))
        return unsupported;
    return rule;
}

static void paint_plain(const struct painter *painter)
{
    const struct go_function *function = &painter->go.function;

    if (function->flags & GO_TOP_FRAME) {
        fill_rest(painter, entry);
    } else if (!(function->flags & GO_ASSEMBLY) && painter->frame_bytes &&
               painter->link_saved_address == UINT64_MAX) {
        /* Every compiled frame saves its link, so the code disagrees with its frame sizes. */
        fill_rest(painter, unsupported);
    } else if (function->flags & GO_WRITES_SP && painter->fp_set_address == UINT64_MAX) {
        uint64_t end = after_switch(painter, function->start);

        /* morestack_noctxt only claims to write it. */
        fill_frames(painter, RULE_OFFSET, end == function->start ? search_end(painter) : end);
        fill_rest(painter, unsupported);
    } else {
        fill_frames(painter, RULE_OFFSET, function->end);
    }
}

/* The scheduler starts afresh on the thread's own stack, and the first call loses the way back. */
static void paint_mcall(const struct painter *painter)
{
    uint64_t start = painter->go.function.start;

    fill_frames(painter, RULE_OFFSET, MAX(start, after(painter, start, BL, TO_ANYWHERE)) - 1);
    fill_rest(painter, entry);
}

/* The goroutine's saved registers give its caller, and that one's own return address. */
static void paint_morestack(const struct painter *painter)
{
    uint64_t saved = after(painter, painter->go.function.start, STORE_X3_IN_G, AT_ANY_OFFSET);
    int32_t link_offset = saved ? offset_before(painter, saved) - GO_G_SCHED_OFFSET : 0;
    uint64_t fp_saved = after(painter, painter->go.function.start, SAVE_FP_IN_G, AT_ANY_OFFSET);
    struct unwind_rule rule = goroutine_rule(painter);

    if (rule.kind == RULE_GOROUTINE && link_offset > 0 && link_offset < RULE_NO_INDEX &&
        after(painter, painter->go.function.start, SAVE_PC_IN_G, EXACTLY) && fp_saved &&
        offset_before(painter, fp_saved) == offset_before(painter, saved) + WORD_BYTES) {
        rule.index = (uint8_t)link_offset;
        set_saved(&rule, SAVED_RETURN_ADDRESS, SAVED_AT_BASE, WORD_BYTES);
        set_saved(&rule, SAVED_FP, SAVED_AT_BASE, link_offset + WORD_BYTES);
        fill_frames(painter, RULE_OFFSET, saved);
        fill_rest(painter, rule);
    }
    fill_rest(painter, unsupported);
}

/* Older releases load x29 with that of the thread's own stack before they call. */
static void paint_systemstack(const struct painter *painter)
{
    uint64_t lost = after(painter, painter->go.function.start, LOAD_FP_FROM_G, AT_ANY_OFFSET);
    uint64_t back = after(painter, lost, LOAD_FP_FROM_G, AT_ANY_OFFSET);

    if (back)
        go_fill(&painter->go, lost, back, with_own_frame(painter, goroutine_rule(painter)));
    paint_plain(painter);
}

/* A call back into Go may move the goroutine's stack, so x29 is not to be relied on past a call. */
static void paint_asmcgocall(const struct painter *painter)
{
    const struct go_painter *go = &painter->go;
    uint64_t lost = after(painter, go->function.start, LOAD_FP_FROM_G, AT_ANY_OFFSET);
    struct unwind_rule rule = {.kind = RULE_C_CALL, .base = ARCH_SP_REGISTER};
    uint64_t top = after(painter, after(painter, go->function.start, SAVE_G_AT_SP, EXACTLY),
                         LOAD_STACK_TOP, EXACTLY);

    if (!after(painter, top, SAVE_DEPTH_AT_SP, EXACTLY))
        rule = unsupported;
    for (uint64_t call = go->function.start; (call = after(painter, call, CALL_X1, EXACTLY));) {
        uint64_t back = after_switch(painter, call);
        uint64_t end = after(painter, back, ARM64_RET, EXACTLY);

        go_fill(go, call - INSTRUCTION_BYTES, back, with_own_frame(painter, rule));
        go_fill(go, back, MAX(end, back) - INSTRUCTION_BYTES,
                frame_rule(painter, RULE_OFFSET, back, painter->frame_bytes));
    }
    go_fill(go, lost, after(painter, lost, CALL_X1, EXACTLY), unsupported);
    paint_plain(painter);
}

/* svc; cmp; b.eq; and the parent's return. */
static void paint_clone(const struct painter *painter)
{
    uint64_t both = after(painter, painter->go.function.start, ARM64_SVC, EXACTLY);
    uint64_t child = after(painter, both, ARM64_RET, EXACTLY);

    if (child && !painter->frame_bytes) {
        fill_frames(painter, RULE_OFFSET, both);
        fill_frames(painter, RULE_CLONE, child);
        fill_rest(painter, entry);
    }
    paint_plain(painter);
}

/* The runtime's tracebacks end here, but its caller is the vdso's signal trampoline. */
static void paint_sigtramp(const struct painter *painter)
{
    fill_frames(painter, RULE_OFFSET, painter->go.function.end);
}

static void paint_injected(const struct painter *painter)
{
    fill_frames(painter, RULE_INJECTED, painter->go.function.end);
}

/* It changes a signal's saved registers one by one, so a sample in its own code may find them half
 * changed. A caller's rule is that of its call's last byte. */
static void paint_injector(const struct painter *painter)
{
    const struct go_function *function = &painter->go.function;
    uint64_t end = MIN(function->end, function->start + GO_ASSEMBLY_MAX_BYTES);

    for (uint64_t at = function->start; at < end; at += INSTRUCTION_BYTES)
        go_fill(&painter->go, at, at + 1, unsupported);
    paint_plain(painter);
}

static void paint_execute(const struct painter *painter)
{
    fill_frames(painter, RULE_EXECUTE, painter->go.function.end);
}

void go_paint_function(const struct go_painter *go, enum go_role role)
{
    static void (*const painters[GO_ROLE_COUNT])(const struct painter *painter) = {
        [GO_PLAIN] = paint_plain,           [GO_MCALL] = paint_mcall,
        [GO_MORESTACK] = paint_morestack,   [GO_SYSTEMSTACK] = paint_systemstack,
        [GO_ASMCGOCALL] = paint_asmcgocall, [GO_CLONE] = paint_clone,
        [GO_SIGTRAMP] = paint_sigtramp,     [GO_SIGRETURN] = paint_plain,
        [GO_INJECTED] = paint_injected,     [GO_INJECTOR] = paint_injector,
        [GO_EXECUTE] = paint_execute,
    };
    struct painter painter = {.go = *go};

    read_prologue(&painter);
    painters[role](&painter);
}

/* Go's frames on x86-64. */
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/go_painter.h"
#include "unwind/trace/instruction.h"

#define WORD_BYTES 8
#define PUSH_RBP 0x55

struct painter {
    struct go_painter go;
    uint64_t fp_saved_address; /* from here on a frame holds its caller's rbp; or UINT64_MAX */
    uint64_t fp_set_address;   /* and from here on rbp points to that */
    bool grows_stack;
    bool stores_fp; /* it does not push rbp, and so does not pop it */
};

static const struct unwind_rule entry = {.kind = RULE_ENTRY};
static const struct unwind_rule unsupported = {.kind = RULE_UNSUPPORTED};

static struct unwind_rule frame_rule(enum rule_kind kind, uint8_t base, int32_t cfa_offset,
                                     bool has_saved_fp)
{
    struct unwind_rule rule = {.kind = kind, .base = base, .cfa_offset = cfa_offset};

    rule.saved[SAVED_RETURN_ADDRESS] = -WORD_BYTES;
    rule.saved_how = SAVED_AT_CFA << 2 * SAVED_RETURN_ADDRESS;
    if (has_saved_fp) {
        rule.saved[SAVED_FP] = -2 * WORD_BYTES;
        rule.saved_how |= SAVED_AT_CFA << 2 * SAVED_FP;
    }
    return rule;
}

/* The address just after the first place that holds `pattern`, in which ? is any byte; or 0. */
static uint64_t after(struct go_table *table, const struct go_function *function,
                      const char *pattern)
{
    uint8_t code[GO_ASSEMBLY_MAX_BYTES];
    size_t code_len = MIN(function->end - function->start, sizeof(code));
    size_t len = strlen(pattern);

    go_table_read(table, function->start, code, code_len);
    for (size_t at = 0; at + len <= code_len; at++) {
        size_t same = 0;

        while (same < len && (pattern[same] == '?' || (uint8_t)pattern[same] == code[at + same]))
            same++;
        if (same == len)
            return function->start + at + len;
    }
    return 0;
}

static uint64_t after_own(const struct painter *painter, const char *pattern)
{
    return after(painter->go.table, &painter->go.function, pattern);
}

/* Since Go 1.21 a frame begins with a push of rbp. Before, and in crosscall2, the whole frame is
 * made first and rbp is stored at its top. */
static void read_prologue(struct painter *painter)
{
    struct go_values size =
        go_values_begin(painter->go.table, &painter->go.function, painter->go.function.frame_sizes);
    uint8_t code[9];

    painter->fp_saved_address = painter->fp_set_address = UINT64_MAX;
    do {
        if (!go_values_next(painter->go.table, &size))
            return;
    } while (size.value <= 0);
    painter->grows_stack = true;
    go_table_read(painter->go.table, size.start - 1, code, sizeof(code));

    bool is_short_store = !memcmp(code + 1, "\x48\x89\x6c\x24", 4);
    bool is_long_store = !memcmp(code + 1, "\x48\x89\xac\x24", 4);
    bool is_store_at_sp = !memcmp(code + 1, "\x48\x89\x2c\x24", 4);
    int32_t slot = is_short_store ? code[5] : 0;

    if (is_long_store)
        memcpy(&slot, code + 5, sizeof(slot));

    if (size.value == WORD_BYTES && code[0] == PUSH_RBP) {
        painter->fp_saved_address = size.start;
        painter->fp_set_address = size.start + 3; /* mov %rsp, %rbp */
    } else if ((is_short_store || is_long_store || is_store_at_sp) &&
               slot == size.value - WORD_BYTES) {
        uint64_t len = is_long_store ? 8 : 4 + is_short_store; /* and so is the lea after it */

        painter->fp_saved_address = size.start + len;
        painter->fp_set_address = size.start + 2 * len;
        painter->stores_fp = true;
    }
}

/* An epilogue that does not pop loads rbp, and only then drops the frame, at the end of its range.
 */
static uint64_t fp_held_until(const struct painter *painter, const struct go_values *size)
{
    uint8_t code[7] = {0};

    if (!painter->stores_fp)
        return size->end;
    go_table_read(painter->go.table, size->end - sizeof(code), code, sizeof(code));
    if (!memcmp(code, "\x48\x81\xc4", 3)) /* add $N, %rsp */
        return size->end - 7;
    if (!memcmp(code + 3, "\x48\x83\xc4", 3) || !memcmp(code + 3, "\x48\x83\xec\x80", 4))
        return size->end - 4;
    return size->end;
}

/* In a function that writes the stack pointer, a frame is found through rbp. */
static void fill_frames(const struct painter *painter, enum rule_kind kind, uint64_t end)
{
    const struct go_function *function = &painter->go.function;
    struct go_values size = go_values_begin(painter->go.table, function, function->frame_sizes);

    end = MIN(end, painter->go.region->address + painter->go.region->code.len);
    while (go_values_next(painter->go.table, &size) && size.start < end) {
        uint64_t to = MIN(size.end, end);

        if (size.value < 0 || size.value > INT32_MAX - WORD_BYTES) {
            go_fill(&painter->go, size.start, to, unsupported);
            continue;
        }
        if (size.value && function->flags & GO_WRITES_SP)
            go_fill(&painter->go, MAX(size.start, painter->fp_set_address), to,
                    frame_rule(RULE_SWITCH, ARCH_FP_REGISTER, 2 * WORD_BYTES, true));
        if (size.value) {
            struct unwind_rule saved =
                frame_rule(kind, ARCH_SP_REGISTER, size.value + WORD_BYTES, true);
            struct unwind_rule framed = saved;

            framed.saved_how |= RULE_HAS_FRAME;
            go_fill(&painter->go, MAX(size.start, painter->fp_set_address),
                    MIN(to, fp_held_until(painter, &size)), framed);
            go_fill(&painter->go, MAX(size.start, painter->fp_saved_address), to, saved);
        }
        go_fill(&painter->go, size.start, to,
                frame_rule(kind, ARCH_SP_REGISTER, size.value + WORD_BYTES, false));
    }
}

static bool has_frame(const struct painter *painter)
{
    return painter->fp_set_address != UINT64_MAX;
}

/* Where the stack pointer has been loaded from a g's saved one, or the function's start. */
static uint64_t after_switch(const struct painter *painter)
{
    static const char *const loads[] = {
        "\x48\x8b\x63\x38", /* mov 0x38(%rbx), %rsp */
        "\x48\x8b\x66\x38", /* mov 0x38(%rsi), %rsp */
        "\x49\x8b\x66\x38", /* mov 0x38(%r14), %rsp */
        "\x48\x89\xdc",     /* mov %rbx, %rsp */
        "\x48\x8b\x23",     /* mov (%rbx), %rsp */
    };
    uint64_t first = UINT64_MAX;

    for (size_t i = 0; i < ARRAY_LEN(loads); i++) {
        uint64_t found = after_own(painter, loads[i]);

        if (found)
            first = MIN(first, found);
    }
    return first == UINT64_MAX ? painter->go.function.start : first;
}

static bool is_switch_known(const struct painter *painter)
{
    return after_switch(painter) != painter->go.function.start;
}

/* The offset that ends the first instruction to begin with `opcode`, or 0. */
static int32_t offset_in(struct go_table *table, const struct go_function *function,
                         const char *opcode)
{
    uint64_t field = after(table, function, opcode);
    int32_t offset = 0;

    if (field)
        go_table_read(table, field, &offset, sizeof(offset));
    return offset;
}

/* Returns the offset of m.curg, or 0 unless the running g is in r14, with its m at 0x30 and its
 * saved stack pointer at 0x38, as the walk expects. */
static int32_t find_curg_offset(const struct painter *painter)
{
    struct go_table *table = painter->go.table;
    struct go_function code;

    if (!go_find_systemstack(&painter->go, &code) ||
        !after(table, &code, "\x49\x89\xd6") ||     /* mov %rdx, %r14 */
        !after(table, &code, "\x48\x8b\x58\x30") || /* mov 0x30(%rax), %rbx */
        !after(table, &code, "\x48\x8b\x60\x38"))   /* mov 0x38(%rax), %rsp */
        return 0;

    int32_t loaded =
        offset_in(table, &code, "\x48\x8b\x58\x30\x48\x8b\x83"); /* mov N(%rbx), %rax */

    return loaded == offset_in(table, &code, "\x48\x3b\x83") ? loaded : 0; /* cmp N(%rbx), %rax */
}

static struct unwind_rule goroutine_rule(const struct painter *painter, int16_t cfa_addend)
{
    struct unwind_rule rule =
        frame_rule(RULE_GOROUTINE, ARCH_SP_REGISTER, find_curg_offset(painter), false);

    rule.cfa_addend = cfa_addend;
    return rule.cfa_offset > 0 ? rule : unsupported;
}

static void paint_plain(const struct painter *painter)
{
    const struct go_function *function = &painter->go.function;

    if (function->flags & GO_TOP_FRAME) {
        go_fill(&painter->go, function->start, function->end, entry);
    } else if (!(function->flags & GO_ASSEMBLY) && painter->grows_stack && !has_frame(painter)) {
        /* Every compiled frame saves rbp, so the code disagrees with its frame sizes. */
        go_fill(&painter->go, function->start, function->end, unsupported);
    } else if (function->flags & GO_WRITES_SP && !has_frame(painter)) {
        fill_frames(painter, RULE_OFFSET, after_switch(painter));
        go_fill(&painter->go, function->start, function->end, unsupported);
    } else {
        fill_frames(painter, RULE_OFFSET, function->end);
    }
}

/* The scheduler starts afresh on the thread's own stack. The goroutine that called is no caller:
 * it may already be running on another thread. */
static void paint_mcall(const struct painter *painter)
{
    fill_frames(painter, RULE_OFFSET, after_switch(painter));
    go_fill(&painter->go, painter->go.function.start, painter->go.function.end,
            is_switch_known(painter) ? entry : unsupported);
}

/* The return address is the goroutine's saved one: a stack that moves leaves its own behind. */
static void paint_morestack(const struct painter *painter)
{
    /* mov (%rsp), %rax; mov %rax, 0x40(g): just above the saved stack pointer. */
    bool is_known = after_own(painter, "\x48\x8b\x04\x24\x48\x89?\x40") && is_switch_known(painter);
    struct unwind_rule rule = is_known ? goroutine_rule(painter, 0) : unsupported;

    if (rule.kind == RULE_GOROUTINE) {
        rule.saved[SAVED_RETURN_ADDRESS] = WORD_BYTES;
        rule.saved_how = SAVED_AT_BASE << 2 * SAVED_RETURN_ADDRESS;
    }
    fill_frames(painter, RULE_OFFSET, after_switch(painter));
    go_fill(&painter->go, painter->go.function.start, painter->go.function.end, rule);
}

static void paint_systemstack(const struct painter *painter)
{
    if (!has_frame(painter)) /* call *%rdi */
        go_fill_call(&painter->go, after_own(painter, "\xff\xd7"),
                     goroutine_rule(painter, WORD_BYTES));
    paint_plain(painter);
}

/* A call back into Go may move the goroutine's stack, and then the rbp that C has kept is stale. */
static void paint_asmcgocall(const struct painter *painter)
{
    /* A store of the depth or of the old stack pointer, then the call. */
    static const struct {
        const char *code;
        int32_t slot;
    } calls[] = {
        {"\x48\x89\x3c\x24\xe8????", 0},
        {"\x48\x89\x14\x24\xe8????", 0},
        {"\x48\x89\x3c\x24\x48\x89\xdf\x48\x89\xd9\xff\xd0", 0},
        {"\x48\x89\x14\x24\x48\x89\xdf\x48\x89\xd9\xff\xd0", 0},
        {"\x48\x89\x7c\x24\x28\x48\x89\xdf\x48\x89\xd9\xff\xd0", 0x28}, /* up to Go 1.21 */
        {"\x48\x89\x54\x24\x28\x48\x89\xdf\x48\x89\xd9\xff\xd0", 0x28},
    };
    /* mov %rdi, N(%rsp); mov 8(%rdi), %rdi; sub %rdx, %rdi: g, and the depth in its stack. */
    uint64_t depth = after_own(painter, "\x48\x89\x7c\x24?\x48\x8b\x7f\x08\x48\x29\xd7");
    uint8_t g_slot = 0;
    bool is_known = false;

    if (depth)
        go_table_read(painter->go.table, depth - 8, &g_slot, sizeof(g_slot));
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        uint64_t call =
            g_slot == calls[i].slot + WORD_BYTES ? after_own(painter, calls[i].code) : 0;
        struct unwind_rule rule =
            frame_rule(RULE_C_CALL, ARCH_SP_REGISTER, calls[i].slot, has_frame(painter));

        rule.cfa_addend = has_frame(painter) ? 2 * WORD_BYTES : WORD_BYTES;
        rule.saved_how |= has_frame(painter) ? RULE_HAS_FRAME : 0;
        go_fill_call(&painter->go, call, rule);
        is_known |= call != 0;
    }
    if (!is_known)
        go_fill(&painter->go, after_switch(painter), painter->go.function.end, unsupported);
    paint_plain(painter);
}

static void paint_clone(const struct painter *painter)
{
    uint64_t both = after_own(painter, "\x0f\x05");          /* syscall */
    uint64_t child = after_own(painter, "\xc3\x48\x89\xf4"); /* ret; mov %rsi, %rsp */

    if (both && child > both && !has_frame(painter)) {
        fill_frames(painter, RULE_OFFSET, both);
        fill_frames(painter, RULE_CLONE, child - 3);
        go_fill(&painter->go, child - 3, painter->go.function.end, entry);
    }
    paint_plain(painter);
}

/* The runtime's tracebacks end here, but its caller is a signal trampoline like any other. */
static void paint_sigtramp(const struct painter *painter)
{
    fill_frames(painter, RULE_OFFSET, painter->go.function.end);
}

static void paint_sigreturn(const struct painter *painter)
{
    go_fill(&painter->go, painter->go.function.start - 1, painter->go.function.end,
            (struct unwind_rule){.kind = RULE_SIGNAL});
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
    uint8_t code[GO_ASSEMBLY_MAX_BYTES];
    struct span span = {code, MIN(function->end - function->start, sizeof(code))};

    go_table_read(painter->go.table, function->start, code, span.len);
    for (size_t at = 0; at < span.len;) {
        struct instruction instruction = instruction_decode(span, at);
        uint64_t start = function->start + at;

        go_fill(&painter->go, start, start + instruction.len - (instruction.flow == FLOW_CALL),
                unsupported);
        at += instruction.len;
    }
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
        [GO_SIGTRAMP] = paint_sigtramp,     [GO_SIGRETURN] = paint_sigreturn,
        [GO_INJECTED] = paint_injected,     [GO_INJECTOR] = paint_injector,
        [GO_EXECUTE] = paint_execute,
    };
    struct painter painter = {.go = *go};

    read_prologue(&painter);
    painters[role](&painter);
}

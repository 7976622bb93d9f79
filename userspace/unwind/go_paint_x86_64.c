/* Compiled Go needs only its frame sizes. The rest of this file is for the few functions of the
 * runtime's assembly that move to another stack, or that a signal handler makes a thread call.
 * They are known by name, and the places in them by their instructions. */
#include "unwind/go_paint.h"

#include <sys/param.h>

#include "arch/arch.h"

#define WORD_BYTES 8
#define ASSEMBLY_MAX_BYTES 1024
#define PUSH_RBP 0x55

/* runtime.systemstack is in the same source file as those that need it. */
#define NEIGHBOUR_COUNT 16

struct painter {
    const struct machine_code *region;
    struct go_table *table;
    uint32_t index;
    struct go_function function;
    uint64_t fp_saved_address; /* from here on a frame holds its caller's rbp; or UINT64_MAX */
    uint64_t fp_set_address;   /* and from here on rbp points to that */
};

static const struct unwind_rule entry = {.kind = RULE_ENTRY};
static const struct unwind_rule unsupported = {.kind = RULE_UNSUPPORTED};

static void fill(const struct painter *painter, uint64_t from, uint64_t to, struct unwind_rule rule)
{
    uint64_t base = painter->region->address;

    to = MIN(to, painter->function.end);
    if (from < to && to > base)
        region_fill(painter->region, MAX(from, base) - base, to - base, rule);
}

/* A caller's rule is looked up at its call's last byte, where no instruction begins. */
static void fill_call(const struct painter *painter, uint64_t return_address,
                      struct unwind_rule rule)
{
    if (return_address)
        fill(painter, return_address - 1, return_address, rule);
}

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
    uint8_t code[ASSEMBLY_MAX_BYTES];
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
    return after(painter->table, &painter->function, pattern);
}

/* Since Go 1.21 a frame begins with a push of rbp. Before, and in crosscall2, the whole frame is
 * made first and rbp is stored at its top. */
static void read_prologue(struct painter *painter)
{
    struct go_values size =
        go_values_begin(painter->table, &painter->function, painter->function.frame_sizes);
    uint8_t code[5];

    painter->fp_saved_address = painter->fp_set_address = UINT64_MAX;
    do {
        if (!go_values_next(painter->table, &size))
            return;
    } while (size.value <= 0);
    go_table_read(painter->table, size.start - 1, code, sizeof(code));

    bool is_short_store = !memcmp(code + 1, "\x48\x89\x6c\x24", 4);
    bool is_long_store = !memcmp(code + 1, "\x48\x89\xac\x24", 4);
    bool is_store_at_sp = !memcmp(code + 1, "\x48\x89\x2c\x24", 4);

    if (size.value == WORD_BYTES && code[0] == PUSH_RBP) {
        painter->fp_saved_address = size.start;
        painter->fp_set_address = size.start + 3; /* mov %rsp, %rbp */
    } else if (is_short_store || is_long_store || is_store_at_sp) {
        uint64_t len = is_long_store ? 8 : 4 + is_short_store; /* and so is the lea after it */

        painter->fp_saved_address = size.start + len;
        painter->fp_set_address = size.start + 2 * len;
    }
}

/* In a function that writes the stack pointer, a frame is found through rbp. */
static void fill_frames(const struct painter *painter, enum rule_kind kind, uint64_t end)
{
    const struct go_function *function = &painter->function;
    struct go_values size = go_values_begin(painter->table, function, function->frame_sizes);

    end = MIN(end, painter->region->address + painter->region->code.len);
    while (go_values_next(painter->table, &size) && size.start < end) {
        uint64_t to = MIN(size.end, end);

        if (size.value < 0 || size.value > INT32_MAX - WORD_BYTES) {
            fill(painter, size.start, to, unsupported);
            continue;
        }
        if (size.value && function->flags & GO_WRITES_SP)
            fill(painter, MAX(size.start, painter->fp_set_address), to,
                 frame_rule(RULE_SWITCH, ARCH_FP_REGISTER, 2 * WORD_BYTES, true));
        if (size.value)
            fill(painter, MAX(size.start, painter->fp_saved_address), to,
                 frame_rule(kind, ARCH_SP_REGISTER, size.value + WORD_BYTES, true));
        fill(painter, size.start, to,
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
    return first == UINT64_MAX ? painter->function.start : first;
}

/* The offset of m.curg changes between releases. systemstack compares with that field. */
static struct unwind_rule goroutine_rule(const struct painter *painter, int16_t cfa_addend)
{
    char name[ELF_NAME_MAX_BYTES];
    struct go_function other;

    for (uint32_t i = 0; i <= MIN(painter->index, NEIGHBOUR_COUNT); i++) {
        if (!go_table_function(painter->table, painter->index - i, &other))
            break;
        go_table_name(painter->table, other.name, name);

        uint64_t field =
            strcmp(name, "runtime.systemstack")
                ? 0
                : after(painter->table, &other, "\x48\x3b\x83"); /* cmp N(%rbx), %rax */

        if (field) {
            struct unwind_rule rule = frame_rule(RULE_GOROUTINE, ARCH_SP_REGISTER, 0, false);

            go_table_read(painter->table, field, &rule.cfa_offset, sizeof(rule.cfa_offset));
            rule.cfa_addend = cfa_addend;
            return rule;
        }
    }
    return unsupported;
}

static void paint_plain(const struct painter *painter)
{
    const struct go_function *function = &painter->function;

    if (function->flags & GO_TOP_FRAME) {
        fill(painter, function->start, function->end, entry);
    } else if (function->flags & GO_WRITES_SP && !has_frame(painter)) {
        fill_frames(painter, RULE_OFFSET, after_switch(painter));
        fill(painter, function->start, function->end, unsupported);
    } else {
        fill_frames(painter, RULE_OFFSET, function->end);
    }
}

/* The scheduler starts afresh on the thread's own stack. The goroutine that called is no caller:
 * it may already be running on another thread. */
static void paint_mcall(const struct painter *painter)
{
    fill_frames(painter, RULE_OFFSET, after_switch(painter));
    fill(painter, painter->function.start, painter->function.end, entry);
}

/* The return address is the goroutine's saved one: a stack that moves leaves its own behind. */
static void paint_morestack(const struct painter *painter)
{
    struct unwind_rule rule = goroutine_rule(painter, 0);

    if (rule.kind == RULE_GOROUTINE) {
        rule.saved[SAVED_RETURN_ADDRESS] = WORD_BYTES;
        rule.saved_how = SAVED_AT_BASE << 2 * SAVED_RETURN_ADDRESS;
    }
    fill_frames(painter, RULE_OFFSET, after_switch(painter));
    fill(painter, painter->function.start, painter->function.end, rule);
}

static void paint_systemstack(const struct painter *painter)
{
    if (!has_frame(painter)) /* call *%rdi */
        fill_call(painter, after_own(painter, "\xff\xd7"), goroutine_rule(painter, WORD_BYTES));
    paint_plain(painter);
}

/* A call back into Go may move the goroutine's stack, and then the rbp that C has kept is stale. */
static void paint_asmcgocall(const struct painter *painter)
{
    /* A store of the depth or of the old stack pointer at (%rsp), then the call. */
    static const char *const calls[] = {
        "\x48\x89\x3c\x24\xe8????",
        "\x48\x89\x14\x24\xe8????",
        "\x48\x89\x3c\x24\x48\x89\xdf\x48\x89\xd9\xff\xd0",
        "\x48\x89\x14\x24\x48\x89\xdf\x48\x89\xd9\xff\xd0",
    };
    struct unwind_rule rule = frame_rule(RULE_C_CALL, ARCH_SP_REGISTER, 0, has_frame(painter));

    rule.cfa_addend = has_frame(painter) ? 2 * WORD_BYTES : WORD_BYTES;
    for (size_t i = 0; i < ARRAY_LEN(calls); i++)
        fill_call(painter, after_own(painter, calls[i]), rule);
    paint_plain(painter);
}

static void paint_clone(const struct painter *painter)
{
    uint64_t both = after_own(painter, "\x0f\x05");          /* syscall */
    uint64_t child = after_own(painter, "\xc3\x48\x89\xf4"); /* ret; mov %rsi, %rsp */

    if (both && child > both && !has_frame(painter)) {
        fill_frames(painter, RULE_OFFSET, both);
        fill_frames(painter, RULE_CLONE, child - 3);
        fill(painter, child - 3, painter->function.end, entry);
    }
    paint_plain(painter);
}

/* The runtime's tracebacks end here, but its caller is a signal trampoline like any other. */
static void paint_sigtramp(const struct painter *painter)
{
    fill_frames(painter, RULE_OFFSET, painter->function.end);
}

static void paint_sigreturn(const struct painter *painter)
{
    fill(painter, painter->function.start - 1, painter->function.end,
         (struct unwind_rule){.kind = RULE_SIGNAL});
}

static void paint_injected(const struct painter *painter)
{
    fill_frames(painter, RULE_INJECTED, painter->function.end);
}

static void paint_function(const struct painter *painter)
{
    /* An assembly function shares its name with a compiled wrapper. */
    static const struct {
        const char *name;
        uint32_t flags;
        void (*paint)(const struct painter *painter);
    } specials[] = {
        {"runtime.mcall", GO_ASSEMBLY, paint_mcall},
        {"runtime.morestack", GO_ASSEMBLY, paint_morestack},
        {"runtime.systemstack", GO_ASSEMBLY, paint_systemstack},
        {"runtime.asmcgocall", GO_ASSEMBLY, paint_asmcgocall},
        {"runtime.clone", GO_ASSEMBLY, paint_clone},
        {"runtime.sigtramp", GO_ASSEMBLY, paint_sigtramp},
        {"runtime.sigreturn", GO_ASSEMBLY, paint_sigreturn},
        {"runtime.sigreturn__sigaction", GO_ASSEMBLY, paint_sigreturn},
        {"runtime.asyncPreempt", GO_ASSEMBLY, paint_injected},
        {"runtime.sigpanic", 0, paint_injected},
    };
    char name[ELF_NAME_MAX_BYTES];

    go_table_name(painter->table, painter->function.name, name);
    for (size_t i = 0; i < ARRAY_LEN(specials); i++) {
        if ((painter->function.flags & GO_ASSEMBLY) == specials[i].flags &&
            !strcmp(name, specials[i].name)) {
            specials[i].paint(painter);
            return;
        }
    }
    paint_plain(painter);
}

void go_paint(const struct machine_code *region, struct go_table *table)
{
    struct painter painter = {region, table, .index = go_table_search(table, region->address)};

    /* Each function starts where the last one ended, and only damage makes many of them empty. */
    for (size_t count = 0; count < region->code.len; count++, painter.index++) {
        if (!go_table_function(table, painter.index, &painter.function) ||
            painter.function.start >= region->address + region->code.len)
            break;
        read_prologue(&painter);
        paint_function(&painter);
    }
}

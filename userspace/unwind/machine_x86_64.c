/* Rules for the x86-64 code without call frame information that linkers, C libraries and V8 put
 * into processes, which is known by its bytes. The rest is traced. */
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/canvas.h"
#include "unwind/libgcc_x86_64.h"
#include "unwind/machine.h"
#include "unwind/trace/frame.h"

#define WORD_BYTES 8
#define ENTRY_STUB_MAX_BYTES 128
#define PLT_ALIGNMENT 8
#define PLT_STUB_BYTES 16
#define CONTEXT_START_BYTES 17 /* up to the end of its call of setcontext */
#define FIBER_FINISH_BYTES 9
#define PUSH_RBP 0x55
#define V8_MIN_PROLOGUES 2
#define JSC_HANDLER_MAX_BYTES 4096

/* In a pattern, '?' is any byte. */
#define ANY32 "????"
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define SYSCALL "\x0f\x05"
#define BND "\xf2"
#define JMP_GOT "\xff\x25" ANY32
#define PUSH_GOT "\xff\x35" ANY32
#define PUSH_R11 "\x41\x53"
#define PUSH_INDEX "\x68" ANY32
#define JMP_NEAR "\xe9" ANY32
#define PATTERN(bytes)                                                                             \
    {                                                                                              \
        (const uint8_t *)(bytes), sizeof(bytes) - 1                                                \
    }
#define MATCHES(region, position, bytes) matches(region, position, (struct span)PATTERN(bytes))

static bool matches(const struct machine_code *region, size_t position, struct span pattern)
{
    if (position > region->code.len || pattern.len > region->code.len - position)
        return false;
    for (size_t i = 0; i < pattern.len; i++) {
        if (pattern.data[i] != '?' && pattern.data[i] != region->code.data[position + i])
            return false;
    }
    return true;
}

static const struct {
    struct span pattern;
    int32_t depth_bytes;
    int16_t pushed_at; /* from this byte on the stack is a word deeper; or 0 */
} plt_stubs[] = {
    {PATTERN(PUSH_GOT JMP_GOT), WORD_BYTES, 6},
    {PATTERN(PUSH_GOT BND JMP_GOT), WORD_BYTES, 6},
    {PATTERN(JMP_GOT PUSH_INDEX JMP_NEAR), 0, 11},
    {PATTERN(ENDBR64 PUSH_INDEX JMP_NEAR "\x66\x90"), 0, 9},
    {PATTERN(ENDBR64 PUSH_INDEX BND JMP_NEAR "\x90"), 0, 9},
    {PATTERN(ENDBR64 JMP_GOT "\x66\x0f\x1f\x44\0\0"), 0, 0},
    {PATTERN(ENDBR64 BND JMP_GOT "\x0f\x1f\x44\0\0"), 0, 0},
    {PATTERN(JMP_GOT "\x66\x90"), 0, 0},
};

static void fill_plt_stub(const struct machine_code *region, size_t position)
{
    bool is_aligned = (region->address + position) % PLT_STUB_BYTES == 0;

    /* mold's header pushes the number of the relocation too. */
    if (is_aligned && MATCHES(region, position, ENDBR64 PUSH_R11 PUSH_GOT JMP_GOT)) {
        for (size_t pushes = 0; pushes < 3; pushes++)
            region_fill(region, position, position + (pushes + 1) * strlen(PUSH_GOT),
                        frame_bare_rule((int32_t)pushes * WORD_BYTES));
    }
    for (size_t i = 0; i < ARRAY_LEN(plt_stubs); i++) {
        size_t len = roundup(plt_stubs[i].pattern.len, PLT_ALIGNMENT);

        if ((len == PLT_STUB_BYTES && !is_aligned) ||
            !matches(region, position, plt_stubs[i].pattern))
            continue;

        struct unwind_rule rule = frame_bare_rule(plt_stubs[i].depth_bytes);

        rule.cfa_addend = plt_stubs[i].pushed_at;
        if (rule.cfa_addend)
            rule.kind = RULE_PLT;
        region_fill(region, position, position + len, rule);
    }
}

/* glibc ends the FDE before the system call, since the child's stack is another. */
static void fill_clone(const struct machine_code *region, size_t position)
{
    static const char tail[] = SYSCALL "\x48\x85\xc0\x7c?\x74\x01\xc3"; /* test, jl, jz, ret */
    struct unwind_rule rule = region_rule(region, position - 1);

    if (rule.kind != RULE_OFFSET || !MATCHES(region, position, tail) ||
        !(MATCHES(region, position - 5, "\xb8\x38\0\0\0") ||
          MATCHES(region, position - 5, "\xb8\xb3\x01\0\0")))
        return;
    region_fill(region, position, position + strlen(SYSCALL), rule);
    rule.kind = RULE_CLONE;
    region_fill(region, position, position + strlen(tail), rule);
}

/* musl's has no call frame information. Its child calls the thread's function, and then exits. */
static void fill_musl_clone(const struct machine_code *region, size_t from, size_t to)
{
    /* test %eax, %eax; jnz; xor %ebp, %ebp; pop %rdi; call *%r9 */
    static const char child[] = "\x31\xed\x5f\x41\xff\xd1";
    static const char test[] = SYSCALL "\x85\xc0\x75?";
    const uint8_t *found = memmem(region->code.data + from, to - from, child, strlen(child));
    size_t position = found ? (size_t)(found - region->code.data) : 0;
    struct unwind_rule rule = frame_bare_rule(0);

    if (!found || !MATCHES(region, position - strlen(test), test))
        return;
    rule.kind = RULE_CLONE;
    region_fill(region, position - strlen(test) + strlen(SYSCALL), position, rule);
    region_fill(region, position, position + found[-1], (struct unwind_rule){.kind = RULE_ENTRY});
}

/* Boost.Context, which PHP's fibers use too, starts a fiber with `push %rbp; jmp *%rbx`. Its
 * function returns to the next instruction, which clears rdi for a call of _exit. */
static void fill_fiber_start(const struct machine_code *region, size_t from, size_t to)
{
    static const char jump[] = "\x55\xff\xe3";
    const uint8_t *code = region->code.data, *found;

    while ((found = memmem(code + from, to - from, jump, strlen(jump)))) {
        size_t start = (size_t)(found - code);
        size_t finish = from = start + strlen(jump);

        finish += MATCHES(region, finish, ENDBR64) ? strlen(ENDBR64) : 0;
        if (MATCHES(region, finish, "\x48\x31\xff\xe8" ANY32 "\xf4"))
            region_fill(region, start, finish + FIBER_FINISH_BYTES,
                        (struct unwind_rule){.kind = RULE_ENTRY});
    }
}

/* A walk looks up the byte before the trampoline when a handler returns to it, and the byte after
 * it for a sample inside rt_sigreturn. */
static void fill_signal_trampolines(const struct machine_code *region, size_t from, size_t to)
{
    static const struct span forms[] = {PATTERN("\x48\xc7\xc0\x0f\0\0\0" SYSCALL),
                                        PATTERN("\xb8\x0f\0\0\0" SYSCALL)};
    const struct unwind_rule rule = {.kind = RULE_SIGNAL};
    const uint8_t *code = region->code.data;

    if (region_rule(region, from - 1).kind == RULE_SIGNAL && MATCHES(region, from - 2, SYSCALL))
        region_fill(region, from, from + 1, rule);
    for (const struct span *form = forms; form < forms + ARRAY_LEN(forms); form++) {
        const uint8_t *found;

        for (size_t at = from; (found = memmem(code + at, to - at, form->data, form->len));) {
            size_t start = (size_t)(found - code);

            at = start + form->len;
            region_fill(region, start - MIN(start, 1), at + 1, rule);
        }
    }
}

/* Old linkers give a library the start of .text as its entry, so the address alone proves nothing.
 * A real entry clears the frame pointer or passes on the stack pointer. */
static void fill_entry_stub(const struct machine_code *region)
{
    size_t start = region->entry_address - region->address;
    size_t end = MATCHES(region, start, ENDBR64) ? start + strlen(ENDBR64) : start;

    if (!MATCHES(region, end, "\x31\xed") && !MATCHES(region, end, "\x48\x31\xed") &&
        !MATCHES(region, end, "\x48\x89\xe7"))
        return;
    while (end - start < ENTRY_STUB_MAX_BYTES && !region_has_rule(region, end)) {
        struct instruction instruction = instruction_decode(region->code, end);

        if (instruction.flow == FLOW_INVALID || instruction.flow == FLOW_NOP ||
            MATCHES(region, end, "\x55") || MATCHES(region, end, "\x48\x83\xec") ||
            MATCHES(region, end, "\x48\x81\xec"))
            break; /* it has run into the next function */
        end += instruction.len;
        /* musl's calls the function that follows it. */
        if (instruction.flow >= FLOW_JUMP ||
            (instruction.via == NO_REGISTER && instruction.distance == instruction.len))
            break;
    }
    region_fill(region, start, end, (struct unwind_rule){.kind = RULE_ENTRY});
}

/* makecontext's functions return to the first byte of __start_context, and a walk looks up the byte
 * before a return address. */
static void fill_context_start(const struct machine_code *region, size_t from, size_t to)
{
    /* Its first instruction, mov %rbx, %rsp, has left it without a rule. */
    static const char start[] = "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff";
    const uint8_t *found = memmem(region->code.data + from, to - from, start, strlen(start));
    size_t position = found ? (size_t)(found - region->code.data) : 0;

    if (position)
        region_fill(region, position - 1, position + CONTEXT_START_BYTES,
                    (struct unwind_rule){.kind = RULE_ENTRY});
}

/* A goroutine's first function returns to the second byte of goexit: nop, call, nop. */
static void fill_goexit(const struct machine_code *region, size_t from, size_t to)
{
    for (size_t at = from; at < to; at++) {
        if (region->code.data[at] == 0xcc && MATCHES(region, at, "\xcc\x90\xe8" ANY32 "\x90\xcc"))
            region_fill(region, at + 1, at + 8, (struct unwind_rule){.kind = RULE_ENTRY});
    }
}

/* After push %rbp; mov %rsp, %rbp, V8 pushes twice the frame's type, or a JavaScript function's
 * context, object and count. A compiler pushes a constant there to pop it, or among arguments. */
static bool is_v8_prologue(const struct machine_code *region, size_t position)
{
    if (!MATCHES(region, position, "\x55\x48\x89\xe5") &&
        !MATCHES(region, position, "\x55\x48\x8b\xec"))
        return false;
    if (!MATCHES(region, position + 4, "\x6a?"))
        return MATCHES(region, position + 4, "\x56\x57\x50");

    uint8_t type = region->code.data[position + 5];
    struct instruction next = instruction_decode(region->code, position + 6);
    bool moves_word =
        next.action_count == 2 && next.actions[1].reg == ARCH_SP_REGISTER && next.flow == FLOW_ON;

    return type && type % 2 == 0 &&
           !(moves_word &&
             (next.actions[0].kind == ACTION_LOAD || next.actions[0].reg == NO_REGISTER));
}

/* V8's built-in functions are its JIT compiler's output, stored in the file. They pop their own
 * arguments and run in each other's frames, so they cannot be traced. */
static bool fill_v8_builtins(const struct machine_code *region, size_t from, size_t to)
{
    size_t count = 0;

    for (const uint8_t *at = region->code.data + from, *end = region->code.data + to;
         count < V8_MIN_PROLOGUES && (at = memchr(at, PUSH_RBP, (size_t)(end - at))); at++)
        count += is_v8_prologue(region, (size_t)(at - region->code.data));
    if (count == V8_MIN_PROLOGUES)
        region_fill(region, from, to, (struct unwind_rule){.kind = RULE_NONE});
    return count == V8_MIN_PROLOGUES;
}

/* JavaScriptCore's interpreter runs in the frame of the function that it interprets, as JIT code
 * does, and never returns by itself. Each of its handlers ends by dispatching the next bytecode:
 * movzbl (%r13, %r8), %eax; lea table(%rip), %rsi; jmp *(%rsi, %rax, 8). */
static void fill_jsc_interpreter(const struct machine_code *region, size_t from, size_t to)
{
    static const uint8_t fetch[] = {0x43, 0x0f, 0xb6, 0x44, 0x05, 0};
    static const char jump[] = "\x48\x8d\x35" ANY32 "\xff\x24\xc6";
    const uint8_t *code = region->code.data, *found;

    for (size_t last = 0; (found = memmem(code + from, to - from, fetch, sizeof(fetch)));) {
        from = (size_t)(found - code) + sizeof(fetch);
        if (!MATCHES(region, from, jump))
            continue;
        if (last && from - last < JSC_HANDLER_MAX_BYTES)
            region_fill(region, last, from + strlen(jump), (struct unwind_rule){.kind = RULE_NONE});
        last = (size_t)(found - code);
    }
}

void machine_synthesize_rules(const struct machine_code *region)
{
    libgcc_correct_rules(region);
    if (region->entry_address)
        fill_entry_stub(region);
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        if (fill_v8_builtins(region, from, to))
            continue;
        if (region->is_go)
            fill_goexit(region, from, to);
        fill_jsc_interpreter(region, from, to);
        fill_clone(region, from);
        fill_musl_clone(region, from, to);
        fill_context_start(region, from, to);
        fill_fiber_start(region, from, to);
        fill_signal_trampolines(region, from, to);
        for (size_t at = from + -(region->address + from) % PLT_ALIGNMENT; at < to;
             at += PLT_ALIGNMENT) {
            if (region->code.data[at] == 0xff || region->code.data[at] == (uint8_t)ENDBR64[0])
                fill_plt_stub(region, at);
        }
    }
}

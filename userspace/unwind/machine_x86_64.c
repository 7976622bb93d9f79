/* Rules for the x86-64 code without call frame information that linkers and C libraries put into
 * every process. Stubs are known by their bytes. Small functions are traced along every path, and
 * get rules only if each instruction is understood and the stack is level at each return. */
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "base/cursor.h"
#include "unwind/canvas.h"
#include "unwind/machine.h"

#define WORD_BYTES 8
#define TRACE_MAX_INSTRUCTIONS 64
#define ENTRY_STUB_MAX_BYTES 128
#define PLT_ALIGNMENT 8
#define PLT_STUB_BYTES 16

/* In a pattern, '?' is any byte. */
#define ANY32 "????"
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define SYSCALL "\x0f\x05"
#define BND "\xf2"
#define JMP_GOT "\xff\x25" ANY32
#define PUSH_GOT "\xff\x35" ANY32
#define PUSH_INDEX "\x68" ANY32
#define JMP_NEAR "\xe9" ANY32
#define PATTERN(bytes)                                                                             \
    {                                                                                              \
        (const uint8_t *)(bytes), sizeof(bytes) - 1                                                \
    }
#define MATCHES(region, position, bytes) matches(region, position, (struct span)PATTERN(bytes))

/* As instructions number them, which is not as DWARF does. */
enum {
    ENCODED_RBX = 3,
    ENCODED_RSP = 4,
    ENCODED_RBP = 5,
    NO_REGISTER = -1
};

enum effect {
    EFFECT_UNKNOWN,
    EFFECT_NOP,
    EFFECT_PLAIN, /* changes at most `written`; a call is one, since it returns */
    EFFECT_PUSH,
    EFFECT_POP,
    EFFECT_GROW_STACK,
    EFFECT_BRANCH,
    EFFECT_JUMP,
    EFFECT_INDIRECT_JUMP,
    EFFECT_RETURN,
    EFFECT_TRAP,
};

struct instruction {
    enum effect effect;
    size_t len;
    int written;     /* a register; for a push, the one pushed */
    int32_t operand; /* a distance, or bytes of stack */
};

struct frame {
    size_t position;
    int32_t depth_bytes;    /* below the return address */
    int32_t fp_depth_bytes; /* the depth just after the frame pointer was pushed, or 0 */
};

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

static bool has_rule(const struct machine_code *region, size_t position)
{
    return region_rule(region, position).kind != RULE_NONE;
}

static struct unwind_rule frame_rule(struct frame frame)
{
    struct unwind_rule rule = {.kind = RULE_OFFSET,
                               .base = ARCH_SP_REGISTER,
                               .cfa_offset = frame.depth_bytes + WORD_BYTES,
                               .saved[SAVED_RETURN_ADDRESS] = -WORD_BYTES,
                               .saved_how = SAVED_AT_CFA << 2 * SAVED_RETURN_ADDRESS};

    if (frame.fp_depth_bytes) {
        rule.saved[SAVED_FP] = (int16_t)(-WORD_BYTES - frame.fp_depth_bytes);
        rule.saved_how |= SAVED_AT_CFA << 2 * SAVED_FP;
    }
    return rule;
}

struct operands {
    int extension; /* the middle field of ModRM, as part of the opcode */
    int reg;       /* the same, as a register */
    int target;    /* NO_REGISTER for memory */
};

static struct operands read_operands(struct cursor *code, uint8_t rex)
{
    uint8_t modrm = cursor_u8(code);
    int mode = modrm >> 6, middle = modrm >> 3 & 7, low = modrm & 7;
    struct operands operands = {middle, middle | (rex & 4) << 1, NO_REGISTER};

    if (mode == 3) {
        operands.target = low | (rex & 1) << 3;
        return operands;
    }
    if (low == 4)
        low = cursor_u8(code) & 7;
    if (mode == 1)
        cursor_u8(code);
    else if (mode == 2 || low == 5)
        cursor_u32(code);
    return operands;
}

static int32_t read_immediate(struct cursor *code, bool is_byte)
{
    return is_byte ? (int8_t)cursor_u8(code) : (int32_t)cursor_u32(code);
}

static struct instruction plain(int written)
{
    return (struct instruction){EFFECT_PLAIN, .written = written};
}

static struct instruction decode_with_operands(struct cursor *code, uint8_t rex, uint8_t opcode)
{
    enum {
        ADD = 0,
        CALL = 2,
        JMP = 4,
        SUB = 5,
        CMP = 7,
        REX_W = 8
    };
    struct operands operands = read_operands(code, rex);
    int32_t value;

    switch (opcode) {
    case 0x01: /* add, sub, xor, mov, shift by one */
    case 0x29:
    case 0x31:
    case 0x89:
    case 0xd1:
        return plain(operands.target);
    case 0x8b: /* mov, lea */
    case 0x8d:
        return plain(operands.reg);
    case 0x39: /* cmp, test */
    case 0x85:
        return plain(NO_REGISTER);
    case 0xc1: /* shift, mov of an immediate */
    case 0xc7:
        read_immediate(code, opcode == 0xc1);
        return plain(operands.target);
    case 0x80: /* the same on a byte of memory */
    case 0xc6:
        cursor_u8(code);
        return operands.target == NO_REGISTER ? plain(NO_REGISTER) : (struct instruction){0};
    case 0x81:
    case 0x83:
        value = read_immediate(code, opcode == 0x83);
        if (operands.target == ENCODED_RSP && opcode == 0x83 && (rex & REX_W) &&
            (operands.extension == ADD || operands.extension == SUB))
            return (struct instruction){EFFECT_GROW_STACK,
                                        .operand = operands.extension == SUB ? value : -value};
        return plain(operands.extension == CMP ? NO_REGISTER : operands.target);
    case 0xff:
        if (operands.extension == JMP)
            return (struct instruction){.effect = EFFECT_INDIRECT_JUMP};
        return operands.extension == CALL ? plain(NO_REGISTER) : (struct instruction){0};
    default:
        return (struct instruction){0};
    }
}

static struct instruction decode_opcode(struct cursor *code)
{
    uint8_t opcode = cursor_u8(code);
    uint8_t rex = (opcode & 0xf0) == 0x40 ? opcode : 0;

    if (rex)
        opcode = cursor_u8(code);

    int reg = (opcode & 7) | (rex & 1) << 3;

    switch (opcode) {
    case 0x50 ... 0x57:
        return (struct instruction){EFFECT_PUSH, .written = reg};
    case 0x58 ... 0x5f:
        return (struct instruction){EFFECT_POP, .written = reg};
    case 0x70 ... 0x7f:
        return (struct instruction){EFFECT_BRANCH, .operand = read_immediate(code, true)};
    case 0xe9:
    case 0xeb:
        return (struct instruction){EFFECT_JUMP, .operand = read_immediate(code, opcode == 0xeb)};
    case 0xb8 ... 0xbf: /* mov of an immediate */
        cursor_span(code, rex & 8 ? sizeof(uint64_t) : sizeof(uint32_t));
        return plain(reg);
    case 0x2d: /* sub and cmp on rax, call */
    case 0x3d:
    case 0xe8:
        cursor_u32(code);
        return plain(NO_REGISTER);
    case 0xc3:
        return (struct instruction){.effect = EFFECT_RETURN};
    case 0xcc:
    case 0xf4:
        return (struct instruction){.effect = EFFECT_TRAP};
    default:
        return decode_with_operands(code, rex, opcode);
    }
}

static bool accept_nop(struct cursor *code)
{
    struct cursor rest = *code;
    uint8_t opcode = cursor_u8(&rest);

    for (int prefixes = 0; (opcode == 0x66 || opcode == 0x2e) && prefixes < 8; prefixes++)
        opcode = cursor_u8(&rest);
    if (opcode == 0x0f && cursor_u8(&rest) == 0x1f)
        read_operands(&rest, 0);
    else if (opcode != 0x90)
        return false;
    *code = rest;
    return true;
}

/* Knows only the instructions of start-up code. */
static struct instruction decode(const struct machine_code *region, size_t position)
{
    struct cursor code = cursor_over(region->code);
    struct instruction instruction = {.effect = EFFECT_NOP};

    cursor_seek(&code, position);
    if (MATCHES(region, position, ENDBR64)) {
        cursor_u32(&code);
        instruction = plain(NO_REGISTER);
    } else if (!accept_nop(&code)) {
        instruction = decode_opcode(&code);
    }
    instruction.len = code.position - position;
    return code.failed ? (struct instruction){0} : instruction;
}

/* Returns false where the instruction does something to the frame that we cannot follow. */
static bool apply(struct frame *frame, const struct instruction *instruction)
{
    int reg = instruction->written;

    frame->position += instruction->len;
    switch (instruction->effect) {
    case EFFECT_PLAIN:
        return reg != ENCODED_RSP && reg != ENCODED_RBX &&
               (reg != ENCODED_RBP || frame->fp_depth_bytes);
    case EFFECT_PUSH:
        frame->depth_bytes += WORD_BYTES;
        if (reg == ENCODED_RBP && !frame->fp_depth_bytes)
            frame->fp_depth_bytes = frame->depth_bytes;
        return true;
    case EFFECT_POP:
        if (reg == ENCODED_RBP && frame->fp_depth_bytes == frame->depth_bytes)
            frame->fp_depth_bytes = 0;
        else if (reg == ENCODED_RBP || reg == ENCODED_RSP || reg == ENCODED_RBX)
            return false;
        frame->depth_bytes -= WORD_BYTES;
        return frame->depth_bytes >= frame->fp_depth_bytes;
    case EFFECT_GROW_STACK:
        frame->depth_bytes += instruction->operand;
        return frame->depth_bytes >= frame->fp_depth_bytes;
    case EFFECT_RETURN:
    case EFFECT_INDIRECT_JUMP:
        return !frame->depth_bytes;
    default:
        return instruction->effect != EFFECT_UNKNOWN && instruction->effect != EFFECT_TRAP;
    }
}

struct trace {
    struct frame frames[TRACE_MAX_INSTRUCTIONS];
    size_t count;
    bool is_anchored; /* a path returns, or joins code whose rule is known */
};

/* Returns false where the frame contradicts what is known of its position. */
static bool reach(const struct machine_code *region, struct trace *trace, struct frame frame)
{
    struct unwind_rule known = region_rule(region, frame.position);
    struct unwind_rule traced = frame_rule(frame);

    trace->is_anchored |= known.kind != RULE_NONE;
    for (size_t i = 0; i < trace->count; i++) {
        if (trace->frames[i].position == frame.position)
            known = frame_rule(trace->frames[i]);
    }
    if (known.kind != RULE_NONE)
        return !memcmp(&known, &traced, sizeof(known));
    if (trace->count == TRACE_MAX_INSTRUCTIONS)
        return false;
    trace->frames[trace->count++] = frame;
    return true;
}

static bool trace_function(const struct machine_code *region, size_t start)
{
    struct trace trace = {.frames[0].position = start, .count = 1};

    if (has_rule(region, start))
        return false;
    for (size_t i = 0; i < trace.count; i++) {
        struct frame frame = trace.frames[i];
        struct instruction instruction = decode(region, frame.position);
        enum effect effect = instruction.effect;

        if (!apply(&frame, &instruction))
            return false;
        trace.is_anchored |= effect == EFFECT_RETURN;
        if (effect == EFFECT_RETURN || effect == EFFECT_INDIRECT_JUMP)
            continue;
        if (effect != EFFECT_JUMP && !reach(region, &trace, frame))
            return false;
        frame.position += (size_t)instruction.operand;
        if ((effect == EFFECT_JUMP || effect == EFFECT_BRANCH) && !reach(region, &trace, frame))
            return false;
    }
    for (size_t i = 0; trace.is_anchored && i < trace.count; i++) {
        size_t position = trace.frames[i].position;

        region_fill(region, position, position + decode(region, position).len,
                    frame_rule(trace.frames[i]));
    }
    return trace.is_anchored;
}

/* glibc's ENTRY pads with nops that the function before may run through, as __memcpy_chk does. So
 * padding takes the rule of the code after it, which also saves two rows a function. */
static void fill_padding(const struct machine_code *region, size_t from, size_t to)
{
    struct unwind_rule rule = region_rule(region, to);

    /* makecontext's functions return to the first byte of __start_context, and a walk looks up the
     * byte before a return address. */
    if (from < to && MATCHES(region, to, "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"))
        region_fill(region, to - 1, to, (struct unwind_rule){.kind = RULE_ENTRY});
    if (rule.kind == RULE_OFFSET)
        region_fill(region, from, to, rule);
}

static size_t skip_padding(const struct machine_code *region, size_t position, size_t end)
{
    while (position < end) {
        uint8_t first = region->code.data[position];

        if (first == 0xcc || first == 0x90 || first == 0) {
            position++;
            continue;
        }

        struct instruction instruction = decode(region, position);

        if (instruction.effect != EFFECT_NOP || position + instruction.len > end)
            break;
        position += instruction.len;
    }
    return position;
}

/* Only the start of a gap or a section is known to be the start of an instruction. */
static void trace_gaps(const struct machine_code *region)
{
    for (size_t i = 0; i < region->section_count && !region->is_go; i++)
        trace_function(region, region->section_addresses[i] - region->address);
    for (size_t from = 0, to; region_next_gap(region, &from, &to);) {
        size_t start = skip_padding(region, from, to);
        bool is_traced = start < to && (from || region->starts_segment) && !region->is_go &&
                         trace_function(region, start);

        fill_padding(region, from, start);
        from = is_traced ? start : to;
    }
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

    for (size_t i = 0; i < ARRAY_LEN(plt_stubs); i++) {
        size_t len = roundup(plt_stubs[i].pattern.len, PLT_ALIGNMENT);

        if ((len == PLT_STUB_BYTES && !is_aligned) ||
            !matches(region, position, plt_stubs[i].pattern))
            continue;

        struct unwind_rule rule =
            frame_rule((struct frame){.depth_bytes = plt_stubs[i].depth_bytes});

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
    while (end - start < ENTRY_STUB_MAX_BYTES && !has_rule(region, end)) {
        struct instruction instruction = decode(region, end);
        enum effect effect = instruction.effect;

        if (effect == EFFECT_UNKNOWN || effect == EFFECT_NOP || effect == EFFECT_GROW_STACK ||
            (effect == EFFECT_PUSH && instruction.written == ENCODED_RBP))
            break; /* it has run into the next function */
        end += instruction.len;
        if (effect >= EFFECT_JUMP)
            break;
    }
    region_fill(region, start, end, (struct unwind_rule){.kind = RULE_ENTRY});
}

void machine_synthesize_rules(const struct machine_code *region)
{
    if (region->entry_address)
        fill_entry_stub(region);
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        fill_clone(region, from);
        fill_signal_trampolines(region, from, to);
        for (size_t at = from + -(region->address + from) % PLT_ALIGNMENT; at < to;
             at += PLT_ALIGNMENT) {
            if (region->code.data[at] == 0xff || region->code.data[at] == (uint8_t)ENDBR64[0])
                fill_plt_stub(region, at);
        }
    }
    trace_gaps(region);
}

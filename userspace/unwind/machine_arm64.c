/* Rules for the arm64 code without call frame information that linkers, C libraries and V8 put
 * into processes, which is known by its words. The rest is traced. */
#include <sys/param.h>

#include "arch/arch.h"
#include "unwind/canvas.h"
#include "unwind/machine.h"
#include "unwind/trace/frame.h"
#include "unwind/words_arm64.h"

#define WORD_BYTES 8
#define ENTRY_STUB_MAX_BYTES 128
#define PLT_HEADER_JUMP 16
#define V8_MIN_PROLOGUES 2

#define SYSTEM_CALL_SIGRETURN 139
#define SYSTEM_CALL_CLONE 220
#define SYSTEM_CALL_CLONE3 435

#define PACIASP 0xd503233f
#define PUSH_X16_AND_LINK 0xa9bf7bf0
#define BR_X17 0xd61f0220
#define GO_NOP 0xaa0003e0 /* mov x0, x0 */
#define CLEAR_X0 0xd2800000
#define ADR_X1_PLUS_12 0x10000061
#define CLEAR_FP 0xd280001d
#define MOV_X0_SP 0x910003e0
#define MOV_X0_X19 0xaa1303e0
#define BEGIN_LAZY_BINDING 0xa9b327e8 /* stp x8, x9, [sp, #-208]! */
#define CMP_X0_0 0xf100001f
#define IS_PUSH_OF_RECORD(word) (((word)&0xffe07fff) == 0xa9a07bfd)
#define IS_SET_OF_FP(word) (((word)&0xffc003ff) == 0x910003fd)   /* add x29, sp, #N */
#define IS_PADDED_PUSH(word) (((word)&0xffe003ff) == 0xa9a003ff) /* stp xzr, xN, [sp, #-N]! */
#define IS_B_EQ(word) (((word)&0xff00001f) == 0x54000000)
#define IS_CBNZ_X0(word) (((word)&0xff00001f) == 0xb5000000)
#define IS_CBZ_X0(word) (((word)&0xff00001f) == 0xb4000000)

static const struct unwind_rule entry = {.kind = RULE_ENTRY};

static uint32_t word_at(const struct machine_code *region, size_t position)
{
    return arm64_word_at(region->code, position);
}

static enum flow flow_at(const struct machine_code *region, size_t position)
{
    return instruction_decode(region->code, position).flow;
}

static bool begins_function(const struct machine_code *region, size_t position)
{
    uint32_t word = word_at(region, position);

    return word == PACIASP || word == ARM64_BTI_C || IS_PUSH_OF_RECORD(word);
}

/* The PLT's header has pushed x16 and the link register, and leaves them to the dynamic linker. */
static struct unwind_rule rule_after_plt(void)
{
    struct unwind_rule rule = frame_bare_rule(2 * WORD_BYTES);

    rule.saved[SAVED_RETURN_ADDRESS] = -WORD_BYTES;
    rule.saved_how = SAVED_AT_CFA << 2 * SAVED_RETURN_ADDRESS;
    return rule;
}

/* The child of clone starts on a stack of its own, at the parent's next instruction. glibc's call
 * frame information tells only of the parent there, and musl has none. */
static void fill_clone(const struct machine_code *region, size_t after_call)
{
    uint32_t words[4];

    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        words[i] = word_at(region, after_call + i * INSTRUCTION_BYTES);

    bool is_glibc = words[0] == CMP_X0_0 && IS_B_EQ(words[1]) && words[3] == ARM64_RET;
    bool is_musl =
        IS_CBZ_X0(words[0]) && words[1] == ARM64_RET && !region_has_rule(region, after_call);
    size_t child = after_call + 2 * (size_t)INSTRUCTION_BYTES;
    struct unwind_rule rule = frame_bare_rule(0);

    if (!is_glibc && !is_musl)
        return;
    rule.kind = RULE_CLONE;
    region_clear(region, after_call, child);
    region_fill(region, after_call, child, rule);
    if (is_musl) /* ldp, blr, mov, svc */
        region_fill(region, child, child + 4 * (size_t)INSTRUCTION_BYTES, entry);
}

static void replace(const struct machine_code *region, size_t from, size_t to,
                    struct unwind_rule rule)
{
    region_clear(region, from, to);
    region_fill(region, from, to, rule);
}

static bool is_landing_pad(uint32_t word)
{
    return word == ARM64_BTI_C || word == ARM64_NOP;
}

/* makecontext's functions return to the first byte of glibc's __startcontext. */
static bool is_start_of_context(const struct machine_code *region, size_t at)
{
    return is_landing_pad(word_at(region, at - INSTRUCTION_BYTES)) &&
           IS_CBNZ_X0(word_at(region, at + INSTRUCTION_BYTES)) &&
           flow_at(region, at + 2 * (size_t)INSTRUCTION_BYTES) == FLOW_JUMP &&
           region_rule(region, at).kind == RULE_OFFSET && !region_rule(region, at).cfa_offset;
}

/* A fiber of Boost.Context returns to a call of _exit(0), which follows make_fcontext. */
static bool is_end_of_fiber(const struct machine_code *region, size_t at)
{
    return word_at(region, at - 3 * (size_t)INSTRUCTION_BYTES) == ADR_X1_PLUS_12 &&
           word_at(region, at - INSTRUCTION_BYTES) == ARM64_RET &&
           flow_at(region, at + INSTRUCTION_BYTES) == FLOW_CALL;
}

/* Code whose call frame information is missing or false, and that is known by its instructions. A
 * walk looks up the byte before a return address, and the byte after a system call. */
static void correct_known_code(const struct machine_code *region)
{
    const struct unwind_rule after_plt = rule_after_plt();
    const struct unwind_rule signal = {.kind = RULE_SIGNAL};

    for (size_t at = INSTRUCTION_BYTES - region->address % INSTRUCTION_BYTES; at < region->code.len;
         at += INSTRUCTION_BYTES) {
        uint32_t word = word_at(region, at);
        size_t before = at - INSTRUCTION_BYTES;
        size_t end = at + 2 * (size_t)INSTRUCTION_BYTES;
        bool makes_call = word_at(region, at + INSTRUCTION_BYTES) == ARM64_SVC;

        if (makes_call && word == ARM64_MOV_X8(SYSTEM_CALL_SIGRETURN)) {
            replace(region, at - 1, end, signal);
            region_fill(region, end, end + 1, signal);
        } else if (makes_call && (word == ARM64_MOV_X8(SYSTEM_CALL_CLONE) ||
                                  word == ARM64_MOV_X8(SYSTEM_CALL_CLONE3))) {
            fill_clone(region, end);
        } else if (word == MOV_X0_X19 && is_start_of_context(region, at)) {
            replace(region, before - MIN(before, 1), end + INSTRUCTION_BYTES, entry);
        } else if (word == BEGIN_LAZY_BINDING && is_landing_pad(word_at(region, before)) &&
                   region_rule(region, at).cfa_offset == after_plt.cfa_offset) {
            replace(region, before, at, after_plt);
        } else if (word == PUSH_X16_AND_LINK && word_at(region, at + PLT_HEADER_JUMP) == BR_X17) {
            region_fill(region, at, at + INSTRUCTION_BYTES, frame_bare_rule(0));
            region_fill(region, at, at + PLT_HEADER_JUMP + INSTRUCTION_BYTES, after_plt);
        } else if (word == CLEAR_X0 && is_end_of_fiber(region, at)) {
            replace(region, at - 1, end, entry);
        } else if (region->is_go && word == GO_NOP && !word_at(region, before) &&
                   flow_at(region, at + INSTRUCTION_BYTES) == FLOW_CALL) {
            region_fill(region, at, end, entry); /* a goroutine's function returns into goexit */
        }
    }
}

/* Old linkers give a library the start of .text as its entry, so the address alone proves nothing.
 * A real entry clears the frame pointer or passes on the stack pointer. */
static void fill_entry_stub(const struct machine_code *region)
{
    size_t start = region->entry_address - region->address;
    size_t end = start;

    if (is_landing_pad(word_at(region, end)))
        end += INSTRUCTION_BYTES;
    if (word_at(region, end) != CLEAR_FP && word_at(region, end) != MOV_X0_SP)
        return;
    for (enum flow last = FLOW_ON;
         end - start < ENTRY_STUB_MAX_BYTES && !begins_function(region, end);) {
        enum flow flow = flow_at(region, end);

        end += INSTRUCTION_BYTES;
        /* glibc's ends in a call of __libc_start_main and one of abort. */
        if ((flow >= FLOW_JUMP && flow != FLOW_INVALID) || (flow == FLOW_CALL && last == flow))
            break;
        last = flow;
    }
    region_fill(region, start, end, entry);
    /* Its FDE begins a word late, and in a static program takes in the jump to main after it. */
    replace(region, start, start + INSTRUCTION_BYTES, entry);
    if (region_rule(region, end).kind == RULE_ENTRY && is_landing_pad(word_at(region, end)) &&
        flow_at(region, end + INSTRUCTION_BYTES) == FLOW_JUMP)
        replace(region, end, end + 2 * (size_t)INSTRUCTION_BYTES, frame_bare_rule(0));
}

/* V8 pushes a frame's type, or its count of arguments, beside a word of padding. It does so just
 * before or after it sets the frame pointer, where a compiler makes room for the whole frame. */
static bool is_v8_prologue(const struct machine_code *region, size_t at)
{
    return IS_SET_OF_FP(word_at(region, at)) &&
           (IS_PADDED_PUSH(word_at(region, at - 2 * (size_t)INSTRUCTION_BYTES)) ||
            IS_PADDED_PUSH(word_at(region, at + INSTRUCTION_BYTES)) ||
            IS_PADDED_PUSH(word_at(region, at + 2 * (size_t)INSTRUCTION_BYTES)));
}

/* V8's built-in functions are its JIT compiler's output, stored in the file. They pop their own
 * arguments and run in each other's frames, so they cannot be traced. */
static void fill_v8_builtins(const struct machine_code *region, size_t from, size_t to)
{
    size_t count = 0;

    for (size_t at = from + -(region->address + from) % INSTRUCTION_BYTES;
         at < to && count < V8_MIN_PROLOGUES; at += INSTRUCTION_BYTES)
        count += is_v8_prologue(region, at);
    if (count == V8_MIN_PROLOGUES)
        region_fill(region, from, to, (struct unwind_rule){.kind = RULE_NONE});
}

void machine_synthesize_rules(const struct machine_code *region)
{
    if (region->entry_address)
        fill_entry_stub(region);
    correct_known_code(region);
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to)
        fill_v8_builtins(region, from, to);
}

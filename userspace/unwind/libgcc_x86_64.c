/* _Unwind_RaiseException and its kin end like this:
 *
 *     call uw_install_context_1     writes the handler's registers over those saved in this frame
 *     mov  N+8(%rbp), %rsi          the handler's context: its return address and its CFA
 *     mov  N(%rbp), %rdi
 *     ...                           writes over the return address of the handler's callee
 *     mov  (%rbp), %rbp
 *     mov  %rcx, %rsp
 *     pop  %rcx                     or ret: to the landing pad, which follows no call
 *     jmp  *%rcx
 *
 * From that call on, their call frame information leads to false callers. */
#include "unwind/libgcc_x86_64.h"

#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"

#define RET 0xc3
#define CALL_BYTES 5
#define LOAD_BYTES 7
#define ENDING_MAX_BYTES 256
#define FUNCTION_MAX_BYTES 1024

/* struct _Unwind_Context, of which the frame holds its own just below the handler's. */
#define CONTEXT_BYTES 240
#define CONTEXT_RETURN_ADDRESS 152

/* The displacement of an instruction that has `opcode` and an operand N(%rbp) with 32 bits; or 0.
 */
static int32_t frame_operand(const uint8_t *code, uint8_t opcode)
{
    int32_t displacement = 0;

    if ((code[0] & 0xfb) == 0x48 && code[1] == opcode && (code[2] & 0xc7) == 0x85)
        memcpy(&displacement, code + 3, sizeof(displacement));
    return displacement > INT16_MIN / 2 && displacement < 0 ? displacement : 0;
}

/* The frame's own context still has the return address. The caller's rbp and rbx are gone. */
static struct unwind_rule rule_by_context(const struct machine_code *region, size_t call,
                                          int32_t context)
{
    for (size_t at = call - MIN(call, FUNCTION_MAX_BYTES); at < call; at++) {
        if (frame_operand(region->code.data + at, 0x8d) == context) /* lea */
            return (struct unwind_rule){
                .kind = RULE_OFFSET,
                .base = ARCH_FP_REGISTER,
                .cfa_offset = sizeof(struct frame_record),
                .saved = {(int16_t)(context + CONTEXT_RETURN_ADDRESS), RULE_LOST_REGISTER,
                          RULE_LOST_REGISTER},
                .saved_how = SAVED_AT_BASE << 2 * SAVED_RETURN_ADDRESS |
                             SAVED_IN_REGISTER << 2 * SAVED_FP |
                             SAVED_IN_REGISTER << 2 * SAVED_EXTRA,
            };
    }
    return (struct unwind_rule){.kind = RULE_UNSUPPORTED};
}

static void correct_ending(const struct machine_code *region, size_t from, size_t end)
{
    for (size_t call = from; call + CALL_BYTES + 2 * (size_t)LOAD_BYTES <= end; call++) {
        const uint8_t *code = region->code.data + call;
        int32_t first = frame_operand(code + CALL_BYTES, 0x8b);
        int32_t second = frame_operand(code + CALL_BYTES + LOAD_BYTES, 0x8b);

        if (code[0] != 0xe8 || !first || !second || MAX(first, second) - MIN(first, second) != 8)
            continue;

        int32_t context = MAX(first, second) - CONTEXT_RETURN_ADDRESS - CONTEXT_BYTES;

        region_clear(region, call, end);
        region_fill(region, call, call + CALL_BYTES, rule_by_context(region, call, context));
        region_fill(region, call, end, (struct unwind_rule){.kind = RULE_UNSUPPORTED});
        return;
    }
}

void libgcc_correct_rules(const struct machine_code *region)
{
    static const uint8_t last[] = {0x48, 0x8b, 0x6d, 0, 0x48, 0x89, 0xcc};
    static const uint8_t jump[] = {0x59, 0xff, 0xe1};
    const uint8_t *code = region->code.data;
    const uint8_t *found;

    for (size_t end = 0;
         (found = memmem(code + end, region->code.len - end, last, sizeof(last)));) {
        size_t previous = end;

        end = (size_t)(found - code) + sizeof(last);
        if (region->code.len - end >= sizeof(jump) && !memcmp(code + end, jump, sizeof(jump)))
            end += sizeof(jump);
        else if (end < region->code.len && code[end] == RET)
            end++;
        correct_ending(region, MAX(previous, end - MIN(end, ENDING_MAX_BYTES)), end);
    }
}

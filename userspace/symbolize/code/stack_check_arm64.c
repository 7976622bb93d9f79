#include "base/cursor.h"
#include "symbolize/code/stack_check.h"

#define LOADS_GUARD 0xf9400b90        /* ldr x16, [x28, #16] */
#define LOADS_SYSTEM_GUARD 0xf9400f90 /* ldr x16, [x28, #24] */
#define COMPARES_SP 0xeb3063ff        /* cmp sp, x16 */
#define COMPARES_X17 0xeb10023f       /* cmp x17, x16 */
#define IS_B_LS(word) (((word)&0xff00001f) == 0x54000009)
#define SETS_X27_FROM_IMMEDIATE(word) (((word)&0x1c00001f) == 0x1000001b)

static size_t check_bytes(struct span code)
{
    struct cursor cursor = cursor_over(code);
    uint32_t last = cursor_u32(&cursor);

    if (last != LOADS_GUARD && last != LOADS_SYSTEM_GUARD)
        return 0;
    for (size_t end = 2 * sizeof(last); end <= code.len; end += sizeof(last)) {
        uint32_t word = cursor_u32(&cursor);

        if (IS_B_LS(word))
            return last == COMPARES_SP || last == COMPARES_X17 ? end : 0;
        last = word;
    }
    return 0;
}

/* The assembler builds a large operand in x27, and preemption starts such a sequence over. Its last
 * instruction, which uses the operand, runs only once. */
size_t stack_check_bytes(struct span code)
{
    size_t end = check_bytes(code);
    struct cursor cursor = cursor_over((struct span){code.data + end, code.len - end});

    while (SETS_X27_FROM_IMMEDIATE(cursor_u32(&cursor)))
        end += sizeof(uint32_t);
    return end;
}

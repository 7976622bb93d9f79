#include "runtime/v8/instructions.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/v8/registers.h"

#define MAX_HEAP_BYTES (16 << 10)
#define MAX_GETTER_BYTES 24
#define MAX_PROLOGUE_BYTES 64

/* Past the end there are zeros. */
static uint32_t u32_at(struct span code, size_t at)
{
    uint32_t number = 0;

    if (at < code.len)
        memcpy(&number, code.data + at, MIN(sizeof(number), code.len - at));
    return number;
}

#if ARCH_HAS_LINK_REGISTER

#define WORD_BYTES ((size_t)4)
#define RET 0xd65f03c0
#define MAX_WORDS_TO_STORE 6 /* from the load of a counter */

#define TARGET(word) ((word)&31)
#define BASE(word) ((word) >> 5 & 31)
#define NUMBER(word) ((word) >> 10 & 0xfff)
#define IS_ADD_OF_NUMBER(word) ((word) >> 23 == 0x122)
#define IS_LOAD(word) (((word)&0xbfc00000) == 0xb9400000)
#define IS_LOAD_32(word) ((word) >> 22 == 0x2e5)
#define IS_STORE_OF_FP(word) (((word)&0xffc0001f) == 0xf900001d)
#define LOAD_BIT (1u << 22)

static uint32_t added_number(uint32_t word)
{
    return NUMBER(word) << (word >> 22 & 1) * 12;
}

static uint32_t access_offset(uint32_t word)
{
    return NUMBER(word) << (word >> 30);
}

/* add xN, x0, #high; ldr x0, [xN, #low]; ret */
uint32_t v8_getter_offset(struct span code)
{
    uint32_t add = u32_at(code, 0);
    uint32_t load = u32_at(code, WORD_BYTES);

    if (!IS_ADD_OF_NUMBER(add) || BASE(add) || !IS_LOAD(load) || BASE(load) != TARGET(add) ||
        u32_at(code, 2 * WORD_BYTES) != RET)
        return 0;
    return added_number(add) + access_offset(load);
}

/* mov xN, #offset; add x0, x0, xN; b */
uint32_t v8_passed_offset(struct span code)
{
    uint32_t move = u32_at(code, 0);

    if ((move & 0x7fe00000) != 0x52800000 ||
        u32_at(code, WORD_BYTES) != (0x8b000000 | TARGET(move) << 16) ||
        u32_at(code, 2 * WORD_BYTES) >> 26 != 5)
        return 0;
    return move >> 5 & 0xffff;
}

/* ldr wN, [place]; add wN, wN, #1; str wN, [place], with other instructions between them. */
static uint32_t raised_offset(struct span code, size_t at)
{
    uint32_t load = u32_at(code, at);
    bool was_raised = false;

    for (size_t i = 1; IS_LOAD_32(load) && i <= MAX_WORDS_TO_STORE; i++) {
        uint32_t word = u32_at(code, at + i * WORD_BYTES);

        if (was_raised && word == (load & ~LOAD_BIT))
            return access_offset(load);
        was_raised |= word == (0x11000400 | TARGET(load) << 5 | TARGET(load));
    }
    return 0;
}

/* str x29, [x26, #offset]; or add xN, x26, #offset; str x29, [xN] */
uint32_t v8_exit_fp_offset(struct span code)
{
    for (size_t at = WORD_BYTES; at < MAX_PROLOGUE_BYTES; at += WORD_BYTES) {
        uint32_t add = u32_at(code, at - WORD_BYTES);
        uint32_t store = u32_at(code, at);

        if (IS_STORE_OF_FP(store) && BASE(store) == V8_ROOT_REGISTER)
            return access_offset(store);
        if (IS_STORE_OF_FP(store) && IS_ADD_OF_NUMBER(add) && BASE(add) == V8_ROOT_REGISTER &&
            BASE(store) == TARGET(add))
            return added_number(add) + access_offset(store);
    }
    return 0;
}

int64_t v8_branch_distance(struct span code)
{
    uint32_t word = u32_at(code, 0);

    if ((word & 0x7e000000) == 0x36000000) /* tbz, tbnz */
        return (int64_t)((int32_t)(word << 13) >> 18) * (int64_t)WORD_BYTES;
    if ((word & 0x7e000000) == 0x34000000 || word >> 24 == 0x54) /* cbz, cbnz, b.cond */
        return (int64_t)((int32_t)(word << 8) >> 13) * (int64_t)WORD_BYTES;
    return 0;
}

bool v8_leaves_frame(struct span code)
{
    return u32_at(code, 0) == 0x910003bf; /* mov sp, x29 */
}

#else

static uint8_t byte_at(struct span code, size_t at)
{
    return at < code.len ? code.data[at] : 0;
}

/* The number that follows the first `opcode` in the first `limit` bytes. */
static uint32_t operand_of(struct span code, size_t limit, const char *opcode)
{
    const uint8_t *found = memmem(code.data, MIN(code.len, limit), opcode, strlen(opcode));

    return found ? u32_at(code, (size_t)(found - code.data) + strlen(opcode)) : 0;
}

/* mov eax, [rdi + offset] */
uint32_t v8_getter_offset(struct span code)
{
    return code.len <= MAX_GETTER_BYTES ? operand_of(code, code.len, "\x8b\x87") : 0;
}

/* add rdi, offset; jmp */
uint32_t v8_passed_offset(struct span code)
{
    bool jumps = byte_at(code, 7) == 0xe9 || byte_at(code, 7) == 0xff;

    return jumps ? operand_of(code, 3, "\x48\x81\xc7") : 0;
}

/* inc dword [reg + offset], or add dword [reg + offset], 1 */
static uint32_t raised_offset(struct span code, size_t at)
{
    uint8_t opcode = byte_at(code, at);
    uint8_t form = byte_at(code, at + 1);
    size_t operand = at + (form % 8 == 4 ? 3 : 2); /* past any SIB */
    bool is_wide = (byte_at(code, at - 1) & 0xf8) == 0x48;

    if (is_wide || form >> 3 != 0x10 ||
        (opcode != 0xff && (opcode != 0x83 || byte_at(code, operand + sizeof(uint32_t)) != 1)))
        return 0;
    return u32_at(code, operand);
}

/* mov [r13 + offset], rbp */
uint32_t v8_exit_fp_offset(struct span code)
{
    return operand_of(code, MAX_PROLOGUE_BYTES, "\x49\x89\xad");
}

/* jcc rel32 */
int64_t v8_branch_distance(struct span code)
{
    if (code.len < 6 || code.data[0] != 0x0f || code.data[1] >> 4 != 8)
        return 0;
    return 6 + (int64_t)(int32_t)u32_at(code, 2);
}

bool v8_leaves_frame(struct span code)
{
    return u32_at(code, 0) == 0x5de58b48; /* mov rsp, rbp; pop rbp */
}

#endif

uint32_t v8_counter_offset(struct span code)
{
    uint32_t found = 0;

    for (size_t at = 0; at < code.len; at += ARCH_INSTRUCTION_ALIGNMENT) {
        uint32_t offset = raised_offset(code, at);

        if (!offset || offset >= MAX_HEAP_BYTES)
            continue;
        if (found)
            return 0;
        found = offset;
    }
    return found;
}

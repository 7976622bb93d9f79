#include <string.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "runtime/php/machine.h"

/* The parts of the ModRM byte. */
#define MOD_DISP8 1
#define MOD_DISP32 2
#define RM_HAS_SIB 4
#define RM_FROM_IP 5
#define SIB_FROM_SP 0x24
#define SIB_ABSOLUTE 0x25

#define MAX_IMMEDIATE_BYTES 4
#define MAX_THREAD_BLOCK_BYTES (1 << 20)

static struct cursor cursor_at(struct php_machine_code code, size_t at)
{
    return cursor_over((struct span){code.bytes.data + at, code.bytes.len - at});
}

/* Moves, comparisons, additions and tests, with the second bytes of movzx and the SSE moves. */
static bool takes_memory_operand(uint8_t opcode)
{
    static const uint8_t opcodes[] = {0x8b, 0x89, 0x88, 0xc6, 0xc7, 0x63, 0x38, 0x39, 0x3b,
                                      0x80, 0x81, 0x83, 0x03, 0x23, 0x2b, 0xf6, 0xb6, 0xb7,
                                      0x10, 0x11, 0x16, 0x29, 0x6e, 0x6f, 0x7e, 0x7f, 0xd6};

    return memchr(opcodes, opcode, sizeof(opcodes));
}

/* `address` is the cursor's. */
static bool operand_is(struct cursor operand, uint64_t address, uint64_t offset, uint64_t variable)
{
    uint8_t modrm = cursor_u8(&operand);
    uint8_t sib = modrm % 8 == RM_HAS_SIB ? cursor_u8(&operand) : 0;
    uint64_t number = modrm >> 6 == MOD_DISP8 ? (uint64_t)(int8_t)cursor_u8(&operand)
                                              : (uint64_t)(int32_t)cursor_u32(&operand);

    if (operand.failed || sib == SIB_FROM_SP)
        return false;
    if (modrm >> 6)
        return modrm >> 6 <= MOD_DISP32 && number == offset;
    if (!variable || sib == SIB_ABSOLUTE)
        return variable && number == variable + offset;

    /* The distance counts from the instruction's end, and an immediate may come before that. */
    uint64_t target = address + 1 + sizeof(uint32_t) + number;

    return modrm % 8 == RM_FROM_IP && variable + offset - target <= MAX_IMMEDIATE_BYTES;
}

/* Other bytes that pass for an operand are rare in so little code. */
static bool uses(struct php_machine_code code, struct php_member member)
{
    for (size_t at = 1; at < code.bytes.len; at++) {
        uint8_t prefix = at > 1 ? code.bytes.data[at - 2] : 0;
        bool may_be_word = (prefix & 0xf8) == 0x48 || prefix == 0x0f; /* REX.W, or SSE */

        if (takes_memory_operand(code.bytes.data[at - 1]) && (may_be_word || !member.is_word) &&
            operand_is(cursor_at(code, at), code.address + at, member.offset, member.variable))
            return true;
    }
    return false;
}

static bool returns(struct php_machine_code code, uint8_t number)
{
    const uint8_t move[] = {0xb8, number, 0, 0, 0}; /* mov eax, number */

    return memmem(code.bytes.data, code.bytes.len, move, sizeof(move));
}

static struct php_addresses slots(struct php_machine_code code)
{
    const size_t len = 7; /* of mov or add r64, [rip + distance] */
    struct php_addresses found = {0};

    for (size_t at = 0; at + len <= code.bytes.len && found.count < PHP_MAX_ADDRESSES; at++) {
        const uint8_t *bytes = code.bytes.data + at;
        struct cursor distance = cursor_at(code, at + 3);

        if ((bytes[0] & 0xfb) == 0x48 && (bytes[1] == 0x8b || bytes[1] == 0x03) &&
            (bytes[2] & 0xc7) == RM_FROM_IP)
            found.addresses[found.count++] =
                code.address + at + len + (uint64_t)(int32_t)cursor_u32(&distance);
    }
    return found;
}

static struct php_addresses exits(struct php_machine_code code)
{
    const size_t len = 5; /* of a jump with 32 bits of distance, from its last byte of opcode */
    struct php_addresses found = {0};

    for (size_t at = 0; at + len <= code.bytes.len && found.count < PHP_MAX_ADDRESSES; at++) {
        const uint8_t *bytes = code.bytes.data + at;
        struct cursor distance = cursor_at(code, at + 1);
        uint64_t target = at + len + (uint64_t)(int32_t)cursor_u32(&distance);

        if ((*bytes == 0xe9 || (at && bytes[-1] == 0x0f && *bytes >> 4 == 8)) &&
            target >= code.bytes.len)
            found.addresses[found.count++] = code.address + target;
    }
    return found;
}

/* Whatever model of access the linker has relaxed, it leaves a small negative 32-bit number. */
static int64_t thread_distance(struct php_machine_code code)
{
    for (size_t at = 0; at + sizeof(uint32_t) <= code.bytes.len; at++) {
        struct cursor cursor = cursor_at(code, at);
        int32_t number = (int32_t)cursor_u32(&cursor);
        bool is_shifted = cursor_u8(&cursor) == 0xff; /* it begins a byte too early */

        if (number < 0 && number >= -MAX_THREAD_BLOCK_BYTES && number % 8 == 0 && !is_shifted)
            return number;
    }
    return 0;
}

/* The function lowers the stack pointer, saves registers above it, and hands it over in rax. With
 * support for shadow stacks it lowers the pointer twice. */
static struct php_saved_registers saved_registers(struct php_machine_code code)
{
    const uint8_t *end = memmem(code.bytes.data, code.bytes.len, "\x48\x89\xe0", 3); /* rax = rsp */
    int sp = 0; /* these three are from the return address */
    int fp = 0;
    int extra = 0;

    for (const uint8_t *at = code.bytes.data; end && end - at > 4; at++) {
        if (!memcmp(at, "\x48\x8d\x64\x24", 4)) /* lea rsp, [rsp + n] */
            sp += (int8_t)at[4];
        else if (!memcmp(at, "\x48\x89\x6c\x24", 4)) /* mov [rsp + n], rbp */
            fp = sp + (int8_t)at[4];
        else if (!memcmp(at, "\x48\x89\x5c\x24", 4)) /* mov [rsp + n], rbx */
            extra = sp + (int8_t)at[4];
    }
    if (fp >= 0 || extra >= 0 || sp > MIN(fp, extra) || 8 - sp > UINT8_MAX)
        return (struct php_saved_registers){0};
    return (struct php_saved_registers){.return_address = (uint8_t)-sp,
                                        .fp = (uint8_t)(fp - sp),
                                        .extra = (uint8_t)(extra - sp),
                                        .caller_sp = (uint8_t)(8 - sp)};
}

const struct php_machine php_amd64 = {
    144, uses, returns, slots, exits, thread_distance, saved_registers};

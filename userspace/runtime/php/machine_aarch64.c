/* The encodings are those of the Arm Architecture Reference Manual's A64 index. */
#include <string.h>

#include "runtime/php/machine.h"

#define SP 31
#define ADRP_PAGE_BYTES 4096
#define MOVE_SP_TO_REGISTER 0x910003e0u /* add xN, sp, #0 */

static size_t count_of(struct php_machine_code code)
{
    return code.bytes.len / sizeof(uint32_t);
}

static uint32_t instruction(struct php_machine_code code, size_t index)
{
    uint32_t word;

    memcpy(&word, code.bytes.data + index * sizeof(word), sizeof(word));
    return word;
}

static uint32_t bits(uint32_t word, unsigned first, unsigned count)
{
    return word >> first & ((1u << count) - 1);
}

static int64_t with_sign(uint32_t number, unsigned count)
{
    return (int64_t)number - (number >> (count - 1) ? (int64_t)1 << count : 0);
}

/* A load or a store at a constant offset from a register. */
struct access {
    uint32_t base;
    uint64_t offset;
    uint64_t register_bytes;
    bool is_pair;
};

static bool decode_access(uint32_t word, struct access *out)
{
    bool is_vector = bits(word, 26, 1);

    *out =
        (struct access){.base = bits(word, 5, 5),
                        .register_bytes = is_vector && bits(word, 23, 1) ? 16 : 1u << (word >> 30),
                        .is_pair = (word & 0x3b800000) == 0x29000000}; /* ldp, stp */
    if (out->is_pair) {
        out->register_bytes = 4u << (is_vector ? word >> 30 : word >> 31);
        out->offset = (uint64_t)with_sign(bits(word, 15, 7), 7) * out->register_bytes;
    } else if ((word & 0x3b000000) == 0x39000000) { /* ldr, str */
        out->offset = bits(word, 10, 12) * out->register_bytes;
    } else if ((word & 0x3b200c00) == 0x38000000) { /* ldur, stur */
        out->offset = (uint64_t)with_sign(bits(word, 12, 9), 9);
    } else {
        return false;
    }
    return true;
}

/* Code that is not position-independent takes a member's page by adrp, and the rest as an offset.
 */
static bool uses(struct php_machine_code code, struct php_member member)
{
    for (size_t i = 0; i < count_of(code); i++) {
        struct access access;

        if (!decode_access(instruction(code, i), &access) || access.base == SP ||
            (member.is_word && access.register_bytes < sizeof(uint64_t)))
            continue;
        if (access.offset == member.offset ||
            (access.is_pair && access.offset + access.register_bytes == member.offset) ||
            (member.variable &&
             access.offset == (member.variable + member.offset) % ADRP_PAGE_BYTES))
            return true;
    }
    return false;
}

static bool returns(struct php_machine_code code, uint8_t number)
{
    for (size_t i = 0; i < count_of(code); i++) {
        if (instruction(code, i) == (0x52800000 | (uint32_t)number << 5)) /* mov w0, #number */
            return true;
    }
    return false;
}

static struct php_addresses slots(struct php_machine_code code)
{
    uint64_t pages[SP + 1] = {0}; /* by register, from its adrp until it is loaded or added to */
    struct php_addresses found = {0};

    for (size_t i = 0; i < count_of(code) && found.count < PHP_MAX_ADDRESSES; i++) {
        uint32_t word = instruction(code, i);
        uint64_t page = pages[bits(word, 5, 5)];

        if ((word & 0xffc00000) == 0xf9400000 && page) /* ldr xN */
            found.addresses[found.count++] = page + bits(word, 10, 12) * sizeof(uint64_t);
        pages[bits(word, 0, 5)] = 0;
        if ((word & 0x9f000000) == 0x90000000) { /* adrp */
            int64_t distance = with_sign(bits(word, 5, 19) << 2 | bits(word, 29, 2), 21);

            page = (code.address + i * sizeof(word)) / ADRP_PAGE_BYTES + (uint64_t)distance;
            pages[bits(word, 0, 5)] = page * ADRP_PAGE_BYTES;
        }
    }
    return found;
}

static struct php_addresses exits(struct php_machine_code code)
{
    struct php_addresses found = {0};

    for (size_t i = 0; i < count_of(code) && found.count < PHP_MAX_ADDRESSES; i++) {
        uint32_t word = instruction(code, i);
        uint64_t target = (i + (uint64_t)with_sign(bits(word, 0, 26), 26)) * sizeof(word);

        if (word >> 26 == 5 && target >= code.bytes.len) /* b */
            found.addresses[found.count++] = code.address + target;
    }
    return found;
}

/* The distance comes in two halves for one register: by two additions where the compiler knew that
 * it was a program's, and by movz and movk where the linker has relaxed the access. */
static int64_t thread_distance(struct php_machine_code code)
{
    for (size_t i = 0; i < count_of(code); i++) {
        uint32_t high = instruction(code, i);
        bool is_added = (high & 0xffc00000) == 0x91400000;
        bool is_moved = (high & 0xffe00000) == 0xd2a00000;

        for (size_t j = i + 1; (is_added || is_moved) && j < count_of(code); j++) {
            uint32_t low = instruction(code, j);

            if (is_added && (low & 0xffc00000) == 0x91000000 && bits(low, 5, 5) == bits(high, 0, 5))
                return bits(high, 10, 12) << 12 | bits(low, 10, 12);
            if (is_moved && (low & 0xffe00000) == 0xf2800000 && bits(low, 0, 5) == bits(high, 0, 5))
                return bits(high, 5, 16) << 16 | bits(low, 5, 16);
        }
    }
    return 0;
}

/* The function lowers the stack pointer once, saves pairs of registers, and hands the pointer over.
 */
static struct php_saved_registers saved_registers(struct php_machine_code code)
{
    const struct php_saved_registers none = {0};
    int64_t lowered = 0;
    int64_t record = -1; /* x29 and x30 */
    int64_t extra = -1;  /* x19 */

    for (size_t i = 0; i < count_of(code); i++) {
        uint32_t word = instruction(code, i);
        int64_t pair_offset = with_sign(bits(word, 15, 7), 7) * 8;

        if ((word & ~0x1fu) == MOVE_SP_TO_REGISTER)
            break;
        if ((word & 0xffc003ff) == 0xd10003ff && lowered) /* sub sp, sp, #n */
            return none;
        if ((word & 0xffc003ff) == 0xd10003ff)
            lowered = bits(word, 10, 12);
        else if ((word & 0xffc07fff) == 0xa9007bfd) /* stp x29, x30, [sp, #n] */
            record = pair_offset;
        else if ((word & 0xffc07fff) == 0xa90053f3) /* stp x19, x20, [sp, #n] */
            extra = pair_offset;
    }
    if (record < 0 || extra < 0 || record + 16 > lowered || extra >= lowered || lowered > UINT8_MAX)
        return none;
    return (struct php_saved_registers){.return_address = (uint8_t)(record + 8),
                                        .fp = (uint8_t)record,
                                        .extra = (uint8_t)extra,
                                        .caller_sp = (uint8_t)lowered};
}

const struct php_machine php_aarch64 = {
    128, uses, returns, slots, exits, thread_distance, saved_registers};

/* Decodes by the classes of the Arm architecture manual's top-level table. */
#include "unwind/instruction_arm64.h"

#include "arch/arch.h"

#define SP 31 /* or the zero register, by the instruction */

static uint32_t field(uint32_t word, int low, int count)
{
    return word >> low & ((1u << count) - 1);
}

static int32_t signed_field(uint32_t word, int low, int count)
{
    int32_t sign = 1 << (count - 1);

    return ((int32_t)field(word, low, count) ^ sign) - sign;
}

static uint32_t bit_of(uint32_t reg)
{
    return reg == SP ? 0 : 1u << reg;
}

static struct instruction branch(enum flow flow, uint32_t word, int low, int count)
{
    return (struct instruction){flow,
                                .distance = signed_field(word, low, count) * INSTRUCTION_BYTES};
}

static struct instruction decode_control(uint32_t word)
{
    if ((word & 0x7c000000) == 0x14000000) /* b, bl */
        return branch(word >> 31 ? FLOW_CALL : FLOW_JUMP, word, 0, 26);
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz */
        return branch(FLOW_BRANCH, word, 5, 19);
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return branch(FLOW_BRANCH, word, 5, 14);
    if (word == ARM64_RET || (word & 0xfffffbff) == 0xd65f0bff) /* or retaa, retab */
        return (struct instruction){.flow = FLOW_RETURN};
    if ((word & 0xfee00000) == 0xd6200000) /* blr */
        return (struct instruction){.flow = FLOW_CALL};
    if ((word & 0xfee00000) == 0xd6000000) /* br */
        return (struct instruction){.flow = FLOW_INDIRECT_JUMP};
    if ((word & 0xffc00000) == 0xd5000000) /* hints, barriers, msr, mrs */
        return (struct instruction){.written = field(word, 21, 1) ? bit_of(field(word, 0, 5)) : 0};
    if (word == ARM64_SVC)
        return (struct instruction){.written = 1};
    return (struct instruction){.flow = word >> 24 == 0xd4 ? FLOW_TRAP : FLOW_UNKNOWN};
}

enum indexing {
    BY_OFFSET,
    POST_INDEXED = 1,
    PRE_INDEXED = 3,
};

static struct instruction transfer(uint32_t word, int count, bool is_whole, bool is_load,
                                   uint32_t indexing, int32_t offset)
{
    struct instruction out = {.moved = {field(word, 0, 5), field(word, 10, 5)}, .is_load = is_load};
    uint32_t base = field(word, 5, 5);
    bool is_vector = field(word, 26, 1);

    for (int i = 0; i < count && is_load && !is_vector; i++)
        out.written |= bit_of(out.moved[i]);
    if (indexing == POST_INDEXED || indexing == PRE_INDEXED) {
        out.written |= bit_of(base);
        out.sp_change = base == SP ? offset : 0;
    }
    if (base == SP && is_whole && !is_vector) {
        out.moved_count = count;
        out.slot = indexing == POST_INDEXED ? 0 : offset;
    }
    return out;
}

static struct instruction decode_memory(uint32_t word)
{
    uint32_t size = word >> 30;
    bool is_vector = field(word, 26, 1);

    if ((word & 0x3a000000) == 0x28000000) { /* a pair */
        bool is_load = field(word, 22, 1);
        int32_t scale = is_vector ? 4 << size : size == 2 ? 8 : size == 1 && !is_load ? 16 : 4;

        return transfer(word, 2, size == 2, is_load, field(word, 23, 2),
                        signed_field(word, 15, 7) * scale);
    }

    uint32_t operation = field(word, 22, 2);
    bool is_whole = size == 3 && operation < 2;

    if ((word & 0x3b000000) == 0x39000000)
        return transfer(word, 1, is_whole, operation, BY_OFFSET, (int32_t)field(word, 10, 12) * 8);
    if ((word & 0x3b200000) == 0x38000000)
        return transfer(word, 1, is_whole, operation, field(word, 10, 2),
                        signed_field(word, 12, 9));
    if ((word & 0x3b200c00) == 0x38200800) /* by a register's offset */
        return transfer(word, 1, false, operation, BY_OFFSET, 0);
    /* Atomics, literals and structures: any register that they name may change. */
    if ((word & 0x3b000000) == 0x18000000)
        return (struct instruction){.written = is_vector ? 0 : bit_of(field(word, 0, 5))};
    return (struct instruction){field(word, 5, 5) == SP ? FLOW_UNKNOWN : FLOW_ON,
                                .written = bit_of(field(word, 0, 5)) | bit_of(field(word, 5, 5)) |
                                           bit_of(field(word, 10, 5)) | bit_of(field(word, 16, 5))};
}

static bool can_write_sp(uint32_t word)
{
    bool sets_flags = field(word, 29, 1);

    if ((word & 0x1f800000) == 0x12000000) /* and, orr, eor with an immediate, but not ands */
        return field(word, 29, 2) != 3;
    if ((word & 0x1f000000) == 0x11000000 || (word & 0x1fe00000) == 0x0b200000) /* add, sub */
        return !sets_flags;
    return (word & 0xffa0f000) == 0x04205000; /* addvl, addpl */
}

static struct instruction decode_data(uint32_t word)
{
    uint32_t target = field(word, 0, 5);

    if ((word & 0xbf8003ff) == 0x910003ff) { /* add or sub sp, sp, #N */
        int32_t bytes = (int32_t)field(word, 10, 12) << 12 * field(word, 22, 1);

        return (struct instruction){.sp_change = field(word, 30, 1) ? -bytes : bytes};
    }
    return (struct instruction){target == SP && can_write_sp(word) ? FLOW_UNKNOWN : FLOW_ON,
                                .written = bit_of(target)};
}

struct instruction instruction_decode(uint32_t word)
{
    if (!(word >> 16)) /* udf */
        return (struct instruction){.flow = FLOW_TRAP};
    if ((word & 0x1c000000) == 0x14000000)
        return decode_control(word);
    if ((word & 0x0a000000) == 0x08000000)
        return decode_memory(word);
    return decode_data(word);
}

struct unwind_rule frame_shape_rule(struct frame_shape shape)
{
    struct unwind_rule rule = {.kind = RULE_OFFSET,
                               .base = ARCH_SP_REGISTER,
                               .cfa_offset = shape.depth_bytes,
                               .saved[SAVED_RETURN_ADDRESS] = ARCH_LINK_REGISTER,
                               .saved_how = SAVED_IN_REGISTER << 2 * SAVED_RETURN_ADDRESS};

    if (shape.fp_below > INT16_MAX || shape.link_below > INT16_MAX)
        return (struct unwind_rule){.kind = RULE_UNSUPPORTED};
    if (shape.link_below) {
        rule.saved[SAVED_RETURN_ADDRESS] = (int16_t)-shape.link_below;
        rule.saved_how = SAVED_AT_CFA << 2 * SAVED_RETURN_ADDRESS;
    }
    if (shape.fp_below) {
        rule.saved[SAVED_FP] = (int16_t)-shape.fp_below;
        rule.saved_how |= SAVED_AT_CFA << 2 * SAVED_FP;
    }
    return rule;
}

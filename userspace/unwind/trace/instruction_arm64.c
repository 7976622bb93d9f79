/* Decodes by the classes of the Arm architecture manual's top-level table. */
#include "unwind/trace/instruction.h"
#include "unwind/words_arm64.h"

#define SP ARCH_SP_REGISTER /* or the zero register, by the instruction */

static uint32_t field(uint32_t word, int low, int count)
{
    return word >> low & ((1u << count) - 1);
}

static int32_t signed_field(uint32_t word, int low, int count)
{
    int32_t sign = 1 << (count - 1);

    return ((int32_t)field(word, low, count) ^ sign) - sign;
}

static int8_t register_at(uint32_t word, int low)
{
    return (int8_t)field(word, low, 5);
}

/* For an operand in which number 31 is the zero register. */
static int8_t general(int8_t reg)
{
    return reg == SP ? NO_REGISTER : reg;
}

static void writes(struct instruction *out, int8_t reg)
{
    if (reg != NO_REGISTER)
        out->written |= 1u << reg;
}

static void act(struct instruction *out, enum action_kind kind, int8_t reg, int8_t base,
                int32_t number)
{
    struct action action = {kind, reg, base, NO_REGISTER, number};

    if (reg != NO_REGISTER || !action_writes(&action))
        instruction_add_action(out, action);
}

static void leads(struct instruction *out, enum flow flow, int32_t instructions)
{
    out->flow = flow;
    out->distance = instructions * INSTRUCTION_BYTES;
}

static void decode_control(uint32_t word, struct instruction *out)
{
    if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
        leads(out, word >> 31 ? FLOW_CALL : FLOW_JUMP, signed_field(word, 0, 26));
    } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
        leads(out, FLOW_BRANCH, signed_field(word, 5, 19)); /* b.cond, cbz */
    } else if ((word & 0x7e000000) == 0x36000000) {         /* tbz */
        leads(out, FLOW_BRANCH, signed_field(word, 5, 14));
    } else if ((word & 0xfffffbff) == 0xd65f0bff) { /* retaa, retab */
        out->flow = FLOW_RETURN;
        out->via = ARCH_LINK_REGISTER;
    } else if ((word & 0xfe800000) == 0xd6000000 && field(word, 21, 2) < 3) { /* br, blr, ret */
        out->flow = (uint8_t[]){FLOW_JUMP, FLOW_CALL, FLOW_RETURN}[field(word, 21, 2)];
        out->via = register_at(word, 5);
    } else if (word == ARM64_NOP) {
        out->flow = FLOW_NOP;
    } else if ((word & 0xffc00000) == 0xd5000000) { /* hints, barriers, msr, mrs */
        writes(out, field(word, 21, 1) ? general(register_at(word, 0)) : NO_REGISTER);
    } else if (word == ARM64_SVC) {
        writes(out, ARCH_RESULT_REGISTER);
    } else {
        out->flow = word >> 24 == 0xd4 ? FLOW_TRAP : FLOW_INVALID;
    }
}

enum indexing {
    BY_OFFSET,
    POST_INDEXED = 1,
    PRE_INDEXED = 3,
};

struct transfer {
    int count;
    bool is_whole; /* of 64-bit general registers, unless the word says that they are vectors */
    bool is_load;
    uint32_t indexing;
    int32_t offset;
};

static void decode_transfer(uint32_t word, struct transfer how, struct instruction *out)
{
    int8_t moved[2] = {general(register_at(word, 0)), general(register_at(word, 10))};
    int8_t base = register_at(word, 5);
    int32_t first = how.indexing == POST_INDEXED ? 0 : how.offset;

    for (int turn = 0; turn < how.count && !field(word, 26, 1); turn++) {
        /* A load into the base register comes last. */
        int i = moved[0] == base ? how.count - 1 - turn : turn;

        if (how.is_whole)
            act(out, how.is_load ? ACTION_LOAD : ACTION_STORE, moved[i], base, first + 8 * i);
        else if (how.is_load)
            writes(out, moved[i]);
    }
    if (how.indexing == POST_INDEXED || how.indexing == PRE_INDEXED)
        act(out, ACTION_COPY, base, base, how.offset);
}

/* Atomics, literals and structures: any general register that they may load, or step on. */
static void decode_rare_memory(uint32_t word, struct instruction *out)
{
    bool is_structure = (word & 0xbe000000) == 0x0c000000;
    static const uint8_t registers[16] = {
        [0] = 4, [2] = 4, [4] = 3, [6] = 3, [7] = 1, [8] = 2, [10] = 2};
    int8_t base = register_at(word, 5);

    if ((word & 0xbfbf0000) == 0x0c9f0000) { /* whole vectors, stepping on by their size */
        act(out, ACTION_COPY, base, base,
            registers[field(word, 12, 4)] * (8 << field(word, 30, 1)));
    } else if ((word & 0xff200400) == 0xd9200400) { /* memory tags, stepping on */
        act(out, ACTION_COPY, base, base, signed_field(word, 12, 9) * 16);
    } else if (is_structure && field(word, 23, 1)) {
        writes(out, base);
    } else if (!field(word, 26, 1)) {
        writes(out, general(register_at(word, 0)));
        if ((word & 0x3f000000) != 0x08000000)
            return;
        writes(out, general(register_at(word, 10))); /* exclusives, and compare-and-swap */
        writes(out, general(register_at(word, 16)));
    }
}

static void decode_memory(uint32_t word, struct instruction *out)
{
    uint32_t size = word >> 30, operation = field(word, 22, 2);
    bool is_vector = field(word, 26, 1);
    bool is_prefetch = size == 3 && operation == 2 && !is_vector;
    struct transfer how = {!is_prefetch, size == 3 && operation < 2, operation, BY_OFFSET, 0};

    if ((word & 0x3a000000) == 0x28000000) { /* a pair */
        bool is_load = operation & 1;
        int32_t scale = is_vector ? 4 << size : size == 2 ? 8 : size == 1 && !is_load ? 16 : 4;

        how = (struct transfer){2, size == 2, is_load, field(word, 23, 2),
                                signed_field(word, 15, 7) * scale};
    } else if ((word & 0x3b000000) == 0x39000000) {
        how.offset = (int32_t)field(word, 10, 12) * 8;
    } else if ((word & 0x3b200000) == 0x38000000) {
        how.indexing = field(word, 10, 2);
        how.offset = signed_field(word, 12, 9);
    } else if ((word & 0x3b200c00) == 0x38200800) { /* by a register's offset */
        int8_t reg = general(register_at(word, 0));
        int8_t bytes = (int8_t)((1 << size) * (operation < 2 ? 1 : -1));

        if (operation && !is_vector && !is_prefetch && reg != NO_REGISTER)
            instruction_add_action(
                out, (struct action){ACTION_LOAD_ENTRY, reg, register_at(word, 5), bytes, 0});
        return;
    } else {
        return decode_rare_memory(word, out);
    }
    decode_transfer(word, how, out);
}

/* add and sub of 64 bits, with a register that is shifted left, and perhaps extended first. */
static void decode_sum(uint32_t word, struct instruction *out)
{
    bool is_extended = field(word, 21, 1);
    int8_t reg = register_at(word, 0), base = register_at(word, 5);
    struct action action = {field(word, 30, 1) ? ACTION_SUBTRACT : ACTION_ADD,
                            is_extended ? reg : general(reg), is_extended ? base : general(base),
                            general(register_at(word, 16)),
                            (int32_t)field(word, 10, is_extended ? 3 : 6)};

    if (is_extended && field(word, 15, 1))
        action.number |= SHIFT_OF_SIGNED;
    if (action.reg != NO_REGISTER)
        instruction_add_action(out, action);
}

static bool can_write_sp(uint32_t word)
{
    if ((word & 0x1f800000) == 0x12000000) /* and, orr, eor with an immediate, but not ands */
        return field(word, 29, 2) != 3;
    if ((word & 0x1f000000) == 0x11000000 || (word & 0x1fe00000) == 0x0b200000) /* add, sub */
        return !field(word, 29, 1);
    return (word & 0xffa0f000) == 0x04205000; /* addvl, addpl */
}

static bool writes_general_register(uint32_t word)
{
    /* Of SVE: counts of elements and of predicates, vector lengths, and last elements. */
    if ((word & 0x1e000000) == 0x04000000)
        return (word & 0xff20e000) == 0x0420e000 || (word & 0xff20f000) == 0x04205000 ||
               (word & 0xff20e000) == 0x0520a000 || (word & 0xff20c000) == 0x25208000;
    if ((word & 0x0e000000) != 0x0e000000) /* ccmp has flags in its place */
        return (word & 0x3fe00000) != 0x3a400000;
    /* Of the instructions for vectors and floats: smov, umov, fmov, and conversions. */
    return (word & 0xbfe0ec00) == 0x0e002c00 ||
           ((word & 0x5f000000) == 0x1e000000 && (!field(word, 21, 1) || !field(word, 10, 6)) &&
            field(word, 17, 2) != 1 && field(word, 16, 3) != 7);
}

static void decode_data(uint32_t word, struct instruction *out)
{
    int8_t reg = register_at(word, 0), base = register_at(word, 5);
    int32_t immediate = (int32_t)field(word, 10, 12) << 12 * field(word, 22, 1);

    if ((word & 0xbf800000) == 0x91000000) { /* add, sub */
        act(out, ACTION_COPY, reg, base, field(word, 30, 1) ? -immediate : immediate);
    } else if ((word & 0xffe0fc1f) == 0xeb20601f) { /* cmp sp, xN */
        act(out, ACTION_COMPARE, base, general(register_at(word, 16)), 0);
    } else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
        act(out, ACTION_COPY, general(reg), general(register_at(word, 16)), 0);
    } else if ((word & 0x7fe00000) == 0x52800000) { /* mov of 16 bits */
        act(out, ACTION_COPY, general(reg), NO_REGISTER, (int32_t)field(word, 5, 16));
    } else if ((word & 0x1f000000) == 0x10000000) { /* adr, adrp */
        act(out, word >> 31 ? ACTION_PAGE : ACTION_ADDRESS, general(reg), NO_REGISTER,
            signed_field(word, 5, 19) * 4 + (int32_t)field(word, 29, 2));
    } else if ((word & 0xbfc00000) == 0x8b000000) {
        decode_sum(word, out);
    } else if (writes_general_register(word)) {
        writes(out, can_write_sp(word) ? reg : general(reg));
    }
}

struct instruction instruction_decode(struct span code, size_t position)
{
    struct instruction out = {.len = INSTRUCTION_BYTES, .via = NO_REGISTER};
    uint32_t word = arm64_word_at(code, position);

    if (!(word >> 16)) /* udf */
        out.flow = FLOW_TRAP;
    else if ((word & 0x1c000000) == 0x14000000)
        decode_control(word, &out);
    else if ((word & 0x0a000000) == 0x08000000)
        decode_memory(word, &out);
    else
        decode_data(word, &out);
    return out;
}

/* Decodes by the opcode maps of the Intel manual's appendix A. Capstone 4 lacks much of AVX-512.
 * Zydis has it all, and checks this file in the tests, but takes several times as long. */
#include <string.h>
#include <sys/param.h>

#include "unwind/trace/instruction.h"

enum {
    RAX,
    RDX,
    RCX,
    RBX,
    RSI,
    RDI,
    RBP,
    RSP,
    R11 = 11,
};

enum {
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8,
};

enum opcode_map {
    MAP_PRIMARY,
    MAP_0F,
    MAP_0F38,
    MAP_0F3A,
    MAP_HALF_FLOAT = 5,
    MAP_HALF_FLOAT_38,
    MAP_XOP_BYTE = 8,
    MAP_XOP,
};

/* The most that a decoder reads: prefixes up to the limit, and then the longest instruction. */
#define READ_MAX_BYTES (2 * INSTRUCTION_MAX_BYTES + 2)

struct decoder {
    const uint8_t *start;
    const uint8_t *next;
    struct instruction *out;
    uint8_t rex;
    bool is_16_bit;
    bool has_other_space; /* a 32-bit address, or one in fs or gs */
    bool has_short_address;
    bool has_repeat; /* F2 or F3, which also pick a vector instruction's scalar form */
    bool is_vex;     /* or EVEX, or XOP */
    enum opcode_map map;
    uint8_t opcode;
    int8_t third; /* VEX's additional register */

    /* From the ModRM byte on. */
    int extension; /* the middle field, as part of the opcode */
    int8_t reg;    /* the same, as a register */
    int8_t target; /* NO_REGISTER for memory, which is at base + (index << scale) + displacement */
    int8_t base;
    int8_t index;
    int scale;
    bool is_relative; /* to the next instruction */
    int32_t displacement;
};

static int8_t numbered(int encoding)
{
    static const int8_t first[] = {RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI};

    return encoding < 8 ? first[encoding] : (int8_t)encoding;
}

static int32_t read_long(struct decoder *d)
{
    int32_t value;

    memcpy(&value, d->next, sizeof(value));
    d->next += sizeof(value);
    return value;
}

static int32_t read_immediate(struct decoder *d, bool is_byte)
{
    if (is_byte)
        return (int8_t)*d->next++;
    if (!d->is_16_bit)
        return read_long(d);
    d->next += sizeof(int16_t);
    return (int16_t)(d->next[-2] | d->next[-1] << 8);
}

static void read_vex(struct decoder *d, uint8_t lead)
{
    uint8_t first = *d->next++;
    uint8_t last = lead == 0xc5 ? first : *d->next++;

    d->next += lead == 0x62;
    d->is_vex = true;
    d->rex = (uint8_t)(0x40 | (~first >> 5 & (lead == 0xc5 ? REX_R : REX_R | REX_X | REX_B)));
    d->map = lead == 0xc5 ? MAP_0F : first & (lead == 0x62 ? 7 : 31);
    d->third = numbered(~last >> 3 & 15);
    d->has_repeat = last & 2;
    d->opcode = *d->next++;
}

static void read_opcode(struct decoder *d)
{
    uint8_t byte = *d->next++;

    for (int count = 0; count < INSTRUCTION_MAX_BYTES; count++, byte = *d->next++) {
        bool is_rex = (byte & 0xf0) == 0x40;

        if (!is_rex && (byte & 0xe7) != 0x26 && (byte & 0xfc) != 0x64 && byte != 0xf0 &&
            (byte & 0xfe) != 0xf2)
            break;
        d->rex = is_rex ? byte : 0;
        d->is_16_bit |= byte == 0x66;
        d->has_short_address |= byte == 0x67;
        d->has_other_space |= byte == 0x64 || byte == 0x65 || byte == 0x67;
        d->has_repeat |= (byte & 0xfe) == 0xf2;
    }
    d->is_16_bit &= !(d->rex & REX_W);
    d->opcode = byte;
    if (byte == 0xc4 || byte == 0xc5 || byte == 0x62 || (byte == 0x8f && *d->next & 0x18)) {
        read_vex(d, byte);
    } else if (byte == 0x0f) {
        byte = *d->next++;
        d->map = byte == 0x38 ? MAP_0F38 : byte == 0x3a ? MAP_0F3A : MAP_0F;
        d->opcode = d->map == MAP_0F ? byte : *d->next++;
    }
}

static void read_operands(struct decoder *d)
{
    uint8_t modrm = *d->next++;
    int mode = modrm >> 6, low = modrm & 7;

    d->extension = modrm >> 3 & 7;
    d->reg = numbered(d->extension | (d->rex & REX_R) << 1);
    d->target = d->base = d->index = NO_REGISTER;
    if (mode == 3) {
        d->target = numbered(low | (d->rex & REX_B) << 3);
        return;
    }
    d->is_relative = !mode && low == 5;
    if (low == 4) {
        uint8_t sib = *d->next++;
        int8_t index = numbered((sib >> 3 & 7) | (d->rex & REX_X) << 2);

        d->index = index == RSP ? NO_REGISTER : index;
        d->scale = sib >> 6;
        low = sib & 7;
    }
    if (mode == 1)
        d->displacement = read_immediate(d, true);
    else if (mode == 2 || low == 5)
        d->displacement = read_long(d);
    if (mode || low != 5)
        d->base = numbered(low | (d->rex & REX_B) << 3);
}

static void writes(struct decoder *d, int reg)
{
    if (reg != NO_REGISTER)
        d->out->written |= 1u << reg;
}

static void act(struct decoder *d, enum action_kind kind, int8_t reg, int8_t base, int32_t number)
{
    instruction_add_action(d->out, (struct action){kind, reg, base, NO_REGISTER, number});
}

static void adds(struct decoder *d, enum action_kind kind, int8_t reg, int8_t base, int8_t other)
{
    instruction_add_action(d->out, (struct action){kind, reg, base, other, d->scale});
}

static void refuse(struct decoder *d)
{
    d->out->flow = FLOW_INVALID;
}

/* Distances that overflow lead nowhere, whatever they wrap to. */
static int32_t from_start(const struct decoder *d, int32_t from_end)
{
    return (int32_t)((uint32_t)from_end + (uint32_t)(d->next - d->start));
}

static void leads(struct decoder *d, enum flow flow, bool is_short)
{
    int32_t from_end = is_short ? read_immediate(d, true) : read_long(d);

    d->out->flow = flow;
    d->out->distance = from_start(d, from_end);
}

/* Without a REX prefix, the byte registers 4 to 7 are parts of the first four. */
static int8_t sized(const struct decoder *d, int8_t reg, bool is_byte)
{
    static const int8_t holders[] = {[RSP] = RAX, [RBP] = RCX, [RSI] = RDX, [RDI] = RBX};

    return is_byte && !d->rex && reg >= RSI && reg <= RSP ? holders[reg] : reg;
}

/* The memory operand goes into `reg`. It has this many bytes, negated if it has a sign. */
static void loads(struct decoder *d, int8_t reg, int8_t bytes)
{
    bool is_plain = d->target == NO_REGISTER && !d->has_other_space && !d->is_16_bit;

    if (is_plain && d->index != NO_REGISTER) {
        instruction_add_action(
            d->out, (struct action){ACTION_LOAD_ENTRY, reg, d->base, bytes, d->displacement});
    } else if (!is_plain || bytes != sizeof(uint64_t)) {
        act(d, ACTION_LOAD, reg, NO_REGISTER, 0);
    } else if (d->is_relative) {
        act(d, ACTION_ADDRESS, SCRATCH_REGISTER, NO_REGISTER, from_start(d, d->displacement));
        act(d, ACTION_LOAD, reg, SCRATCH_REGISTER, 0);
    } else {
        act(d, ACTION_LOAD, reg, d->base, d->displacement);
    }
}

static void stores(struct decoder *d, int8_t reg)
{
    if (d->base != NO_REGISTER && d->index == NO_REGISTER && !d->has_other_space)
        act(d, ACTION_STORE, d->rex & REX_W ? reg : NO_REGISTER, d->base, d->displacement);
}

static void copies(struct decoder *d, int8_t to, int8_t from, int32_t addend)
{
    if (d->rex & REX_W && to != NO_REGISTER)
        act(d, ACTION_COPY, to, from, addend);
    else
        writes(d, to);
}

static void pushes(struct decoder *d, int8_t reg)
{
    act(d, ACTION_STORE, reg, RSP, -8);
    act(d, ACTION_COPY, RSP, RSP, -8);
    if (d->is_16_bit)
        refuse(d);
}

static void pops(struct decoder *d, int8_t reg)
{
    act(d, ACTION_LOAD, reg == NO_REGISTER ? SCRATCH_REGISTER : reg, RSP, 0);
    if (reg != RSP)
        act(d, ACTION_COPY, RSP, RSP, 8);
    if (d->is_16_bit)
        refuse(d);
}

static void decode_arithmetic_immediate(struct decoder *d, int8_t target, bool is_byte)
{
    enum {
        ADD = 0,
        SUB = 5,
        CMP = 7
    };
    int32_t value = read_immediate(d, is_byte);

    if (d->opcode & 1 && value != INT32_MIN && (d->extension == ADD || d->extension == SUB))
        copies(d, target, target, d->extension == ADD ? value : -value);
    else if (d->extension != CMP)
        writes(d, target);
}

static void decode_lea(struct decoder *d)
{
    if (!(d->rex & REX_W) || d->has_other_space || d->target != NO_REGISTER ||
        (d->index != NO_REGISTER && d->displacement))
        writes(d, d->reg);
    else if (d->is_relative)
        act(d, ACTION_ADDRESS, d->reg, NO_REGISTER, from_start(d, d->displacement));
    else if (d->index != NO_REGISTER)
        adds(d, ACTION_ADD, d->reg, d->base, d->index);
    else
        act(d, ACTION_COPY, d->reg, d->base, d->displacement);
}

static void decode_group_ff(struct decoder *d)
{
    switch (d->extension) {
    case 0 ... 1:
        return writes(d, d->target);
    case 2:
    case 4:
        d->out->flow = d->extension == 2 ? FLOW_CALL : FLOW_JUMP;
        d->out->via = d->target == NO_REGISTER ? SCRATCH_REGISTER : d->target;
        if (d->target == NO_REGISTER)
            loads(d, SCRATCH_REGISTER, sizeof(uint64_t));
        return;
    case 6:
        return pushes(d, d->target);
    default:
        return refuse(d);
    }
}

/* add, or, adc, sbb, and, sub, xor and cmp, without an immediate. */
static void decode_arithmetic(struct decoder *d, int8_t to, int8_t from)
{
    uint8_t operation = d->opcode & ~2;
    bool is_of_registers = d->rex & REX_W && d->target != NO_REGISTER;

    if (is_of_registers && (operation == 0x01 || operation == 0x29))
        adds(d, operation == 0x01 ? ACTION_ADD : ACTION_SUBTRACT, to, to, from);
    else if (is_of_registers && operation == 0x39)
        act(d, ACTION_COMPARE, to, from, 0);
    else if (operation < 0x38)
        writes(d, to);
}

static void decode_primary_with_operands(struct decoder *d)
{
    uint8_t opcode = d->opcode;
    bool is_byte = !(opcode & 1);

    read_operands(d);

    int8_t target = sized(d, d->target, is_byte);
    int8_t reg = sized(d, d->reg, is_byte);

    switch (opcode) {
    case 0x00 ... 0x3b:
        return decode_arithmetic(d, opcode & 2 ? reg : target, opcode & 2 ? target : reg);
    case 0x88:
    case 0x8a:
        return writes(d, opcode & 2 ? reg : target);
    case 0x84 ... 0x85: /* test, x87 */
    case 0xd8 ... 0xde:
        return;
    case 0xdf: /* fnstsw */
        return writes(d, d->extension == 4 && target != NO_REGISTER ? RAX : NO_REGISTER);
    case 0x69: /* imul */
    case 0x6b:
        read_immediate(d, opcode == 0x6b);
        return writes(d, reg);
    case 0x63: /* movsxd */
        return loads(d, reg, -4);
    case 0x80 ... 0x81:
    case 0x83:
        return decode_arithmetic_immediate(d, target, opcode != 0x81);
    case 0x86 ... 0x87: /* xchg */
        writes(d, reg);
        return writes(d, target);
    case 0x89:
        return target == NO_REGISTER ? stores(d, reg) : copies(d, target, reg, 0);
    case 0x8b:
        return target == NO_REGISTER ? loads(d, reg, d->rex & REX_W ? 8 : 4)
                                     : copies(d, reg, target, 0);
    case 0x8c: /* from a segment register */
        return writes(d, d->target);
    case 0x8d:
        return decode_lea(d);
    case 0x8f:
        return d->extension ? refuse(d) : pops(d, target);
    case 0xc6 ... 0xc7: /* mov of an immediate; xabort and xbegin */
        if (d->extension == 7 && !is_byte) {
            writes(d, RAX);
            return d->is_16_bit ? refuse(d) : leads(d, FLOW_BRANCH, false);
        }
        read_immediate(d, is_byte);
        return writes(d, target);
    case 0xc0 ... 0xc1: /* shifts, inc, dec */
        d->next++;
        return writes(d, target);
    case 0xd0 ... 0xd3:
    case 0xfe:
        return writes(d, target);
    case 0xf6 ... 0xf7: /* test, not, neg, mul, div */
        if (d->extension < 2) {
            read_immediate(d, is_byte);
            return;
        }
        writes(d, d->extension < 4 || is_byte ? NO_REGISTER : RDX);
        return writes(d, d->extension < 4 ? target : RAX);
    case 0xff:
        return decode_group_ff(d);
    default:
        return refuse(d);
    }
}

static void decode_move_immediate(struct decoder *d, int8_t reg)
{
    int32_t value = read_immediate(d, d->opcode < 0xb8);

    if (d->opcode >= 0xb8 && d->rex & REX_W)
        d->next += sizeof(uint32_t);
    else if (d->opcode >= 0xb8 && !d->is_16_bit && value >= 0)
        return act(d, ACTION_COPY, reg, NO_REGISTER, value);
    writes(d, sized(d, reg, d->opcode < 0xb8));
}

static void decode_primary(struct decoder *d)
{
    uint8_t opcode = d->opcode;
    int8_t reg = numbered((opcode & 7) | (d->rex & REX_B) << 3);

    if (opcode < 0x40 && (opcode & 7) >= 6)
        return refuse(d);
    if (opcode < 0x40 && (opcode & 7) >= 4) { /* rax and a constant */
        d->extension = opcode >> 3;
        return decode_arithmetic_immediate(d, RAX, !(opcode & 1));
    }
    switch (opcode) {
    case 0x50 ... 0x57:
        return pushes(d, reg);
    case 0x58 ... 0x5f:
        return pops(d, reg);
    case 0x68:
    case 0x6a:
        read_immediate(d, opcode == 0x6a);
        return pushes(d, NO_REGISTER);
    case 0x9c ... 0x9d: /* of the flags */
        return opcode == 0x9c ? pushes(d, NO_REGISTER) : pops(d, NO_REGISTER);
    case 0xe0 ... 0xe2: /* loop */
        writes(d, RCX);
        return leads(d, FLOW_BRANCH, true);
    case 0x70 ... 0x7f:
    case 0xe3:
        return leads(d, FLOW_BRANCH, true);
    case 0xe8:
        return leads(d, FLOW_CALL, false);
    case 0xe9:
    case 0xeb:
        return leads(d, FLOW_JUMP, opcode == 0xeb);
    case 0x90 ... 0x97: /* xchg with rax; nop and pause */
        if (reg != RAX)
            d->out->written = 1u << RAX | 1u << reg;
        else if (!d->has_repeat)
            d->out->flow = FLOW_NOP;
        return;
    case 0xa0 ... 0xa3: /* mov with an absolute address */
        d->next += d->has_short_address ? sizeof(uint32_t) : sizeof(uint64_t);
        return writes(d, opcode < 0xa2 ? RAX : NO_REGISTER);
    case 0xa8 ... 0xa9: /* test */
        read_immediate(d, opcode == 0xa8);
        return;
    case 0xb0 ... 0xbf:
        return decode_move_immediate(d, reg);
    case 0x98: /* cltq, lahf, xlat */
    case 0x9f:
    case 0xd7:
        return writes(d, RAX);
    case 0x99:
        return writes(d, RDX);
    case 0xa4 ... 0xa7: /* strings */
    case 0xaa ... 0xaf:
        writes(d, d->has_repeat ? RCX : NO_REGISTER);
        writes(d, (opcode & 0xfe) == 0xac ? RAX : RDI);
        return writes(d, opcode < 0xa8 || (opcode & 0xfe) == 0xac ? RSI : NO_REGISTER);
    case 0x9b: /* wait, flags */
    case 0x9e:
    case 0xf5:
    case 0xf8 ... 0xf9:
    case 0xfc ... 0xfd:
        return;
    case 0xc3:
        d->out->flow = FLOW_RETURN;
        d->out->via = SCRATCH_REGISTER;
        return pops(d, SCRATCH_REGISTER);
    case 0xc9: /* leave */
        act(d, ACTION_COPY, RSP, RBP, 0);
        return pops(d, RBP);
    case 0xcc:
    case 0xf4:
        d->out->flow = FLOW_TRAP;
        return;
    default:
        return decode_primary_with_operands(d);
    }
}

/* Most of this map works on vectors. These are the rest, where VEX does not give them to masks. */
static void decode_0f_integer(struct decoder *d)
{
    bool is_byte = !(d->opcode & 1);

    switch (d->opcode) {
    case 0x1f:
        d->out->flow = FLOW_NOP;
        return;
    case 0x01: /* xgetbv, rdtscp, rdpkru and their kin */
        d->out->written = 1u << RAX | 1u << RDX | 1u << RCX | (d->extension ? 0 : 1u << RBX);
        return writes(d, d->extension == 4 ? d->target : NO_REGISTER);
    case 0x1e: /* rdssp; the others are endbr64 and nops */
        return writes(d, d->extension == 1 ? d->target : NO_REGISTER);
    case 0xae: /* rdfsbase; the others are fences and saves of state */
        return writes(d, d->extension < 2 ? d->target : NO_REGISTER);
    case 0xb6 ... 0xb7: /* movzx, movsx */
    case 0xbe ... 0xbf:
        return loads(d, d->reg, (int8_t)((is_byte ? 1 : 2) * (d->opcode & 8 ? -1 : 1)));
    case 0x02 ... 0x03: /* lar, lsl, cmov, imul, popcnt, bsf, bsr */
    case 0x40 ... 0x4f:
    case 0xaf:
    case 0xb8:
    case 0xbc ... 0xbd:
        return writes(d, d->reg);
    case 0x90 ... 0x9f: /* set */
        return writes(d, sized(d, d->target, true));
    case 0xba: /* bt and its kin */
        return writes(d, d->extension == 4 ? NO_REGISTER : d->target);
    case 0xb0 ... 0xb1: /* cmpxchg */
        writes(d, RAX);
        return writes(d, sized(d, d->target, is_byte));
    case 0xc7: /* cmpxchg16b, rdrand */
        d->out->written = d->extension == 1 ? 1u << RAX | 1u << RDX : 0;
        return writes(d, d->target);
    case 0x00: /* sldt, shld, bts, shrd, btr, btc */
    case 0xa4 ... 0xa5:
    case 0xab ... 0xad:
    case 0xb3:
    case 0xbb:
        return writes(d, d->target);
    case 0xc0 ... 0xc1: /* xadd */
        writes(d, sized(d, d->reg, is_byte));
        return writes(d, sized(d, d->target, is_byte));
    case 0xb9: /* ud1, ud0 */
    case 0xff:
        d->out->flow = FLOW_TRAP;
        return;
    default:
        return;
    }
}

static void decode_0f_with_operands(struct decoder *d)
{
    uint8_t opcode = d->opcode;

    read_operands(d);
    d->next += (opcode & 0xfc) == 0x70 || (opcode & 0xf7) == 0xa4 || opcode == 0xba ||
               opcode == 0xc2 || (opcode >= 0xc4 && opcode <= 0xc6) || opcode == 0x0f;
    switch (opcode) {
    case 0x78 ... 0x79: /* without EVEX, AMD's extrq and insertq */
        return d->is_vex ? writes(d, d->has_repeat ? d->reg : NO_REGISTER) : refuse(d);
    case 0x2c ... 0x2d: /* conversions to an integer */
        return writes(d, d->has_repeat ? d->reg : NO_REGISTER);
    case 0x50: /* movmskps, pextrw, pmovmskb */
    case 0xc5:
    case 0xd7:
        return writes(d, d->reg);
    case 0x7e: /* movd */
        return writes(d, d->has_repeat ? NO_REGISTER : d->target);
    default: /* kmov */
        return d->is_vex ? writes(d, opcode == 0x93 ? d->reg : NO_REGISTER) : decode_0f_integer(d);
    }
}

static void decode_0f(struct decoder *d)
{
    if (d->is_vex && d->opcode != 0x77)
        return decode_0f_with_operands(d);
    switch (d->opcode) {
    case 0x0e: /* femms, emms and vzeroupper */
    case 0x77:
        return;
    case 0x05: /* syscall */
        d->out->written = 1u << RAX | 1u << RCX | 1u << R11;
        return;
    case 0x31: /* rdtsc, rdpmc */
    case 0x33:
        d->out->written = 1u << RAX | 1u << RDX;
        return;
    case 0xa2: /* cpuid */
        d->out->written = 1u << RAX | 1u << RDX | 1u << RCX | 1u << RBX;
        return;
    case 0x0b:
        d->out->flow = FLOW_TRAP;
        return;
    case 0x80 ... 0x8f:
        return leads(d, FLOW_BRANCH, false);
    case 0xc8 ... 0xcf: /* bswap */
        return writes(d, numbered((d->opcode & 7) | (d->rex & REX_B) << 3));
    case 0x04:
    case 0x06 ... 0x0a:
    case 0x0c:
    case 0x20 ... 0x27:
    case 0x30:
    case 0x32:
    case 0x34 ... 0x3f:
    case 0xa0 ... 0xa1:
    case 0xa6 ... 0xaa:
    case 0xb2:
    case 0xb4 ... 0xb5:
        return refuse(d);
    default:
        return decode_0f_with_operands(d);
    }
}

static void decode_0f38(struct decoder *d)
{
    read_operands(d);
    if (d->opcode < 0xe0)
        return;
    /* blsr and its kin have their result in the third register, and mulx has two. */
    if (d->is_vex && (d->opcode == 0xf3 || d->opcode == 0xf6))
        writes(d, d->third);
    if (!d->is_vex || d->opcode != 0xf3)
        writes(d, d->reg);
}

static void decode_0f3a(struct decoder *d)
{
    read_operands(d);
    d->next++;
    if (d->opcode == 0xf0) /* rorx */
        writes(d, d->reg);
    else if ((d->opcode & 0xfc) == 0x14) /* pextr */
        writes(d, d->target);
    else if ((d->opcode & 0xfd) == 0x61) /* pcmpistri */
        writes(d, RCX);
}

/* AMD's vector instructions. Those for integers are refused. */
static void decode_xop(struct decoder *d)
{
    read_operands(d);
    d->next += d->map == MAP_XOP_BYTE;
    if (d->opcode < 0x80)
        refuse(d);
}

static void decode(struct decoder *d)
{
    read_opcode(d);
    switch (d->map) {
    case MAP_PRIMARY:
        return d->is_vex ? refuse(d) : decode_primary(d);
    case MAP_0F:
    case MAP_HALF_FLOAT:
        return decode_0f(d);
    case MAP_0F38:
    case MAP_HALF_FLOAT_38:
        return decode_0f38(d);
    case MAP_0F3A:
        return decode_0f3a(d);
    case MAP_XOP_BYTE:
    case MAP_XOP:
        return decode_xop(d);
    default:
        return refuse(d);
    }
}

struct instruction instruction_decode(struct span code, size_t position)
{
    size_t left = position < code.len ? code.len - position : 0;
    struct instruction out = {.via = NO_REGISTER};
    uint8_t padded[READ_MAX_BYTES];
    struct decoder d = {.start = padded, .out = &out};

    if (left >= sizeof(padded)) {
        d.start = code.data + position;
    } else {
        memset(padded, 0, sizeof(padded));
        if (left)
            memcpy(padded, code.data + position, left);
    }
    d.next = d.start;
    decode(&d);
    out.len = (uint8_t)(d.next - d.start);
    if (out.flow == FLOW_INVALID || out.len > MIN(left, INSTRUCTION_MAX_BYTES))
        return (struct instruction){.len = 1, .flow = FLOW_INVALID, .via = NO_REGISTER};
    return out;
}

/* Decodes by the opcode maps of the Intel manual's appendix A. Capstone would tell the same, but it
 * is optional at run time, and version 4 lacks much of the AVX-512 that assembly is written in. */
#include "unwind/instruction_x86_64.h"

#include "base/cursor.h"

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
};

struct decoder {
    struct cursor code;
    uint8_t rex;
    bool is_16_bit;
    bool has_short_address;
    bool has_repeat; /* F2 or F3, which also pick a vector instruction's scalar form */
    bool is_vex;     /* or EVEX */
    enum opcode_map map;
    uint8_t opcode;
    int third; /* VEX's additional register */

    /* From the ModRM byte on. */
    int extension; /* the middle field, as part of the opcode */
    int reg;       /* the same, as a register */
    int target;    /* NO_REGISTER for memory */
    int base;      /* of an address that is one register + `displacement`; else NO_REGISTER */
    int32_t displacement;
};

static void read_vex(struct decoder *d, uint8_t lead)
{
    uint8_t first = cursor_u8(&d->code);
    uint8_t last = lead == 0xc5 ? first : cursor_u8(&d->code);

    if (lead == 0x62)
        cursor_u8(&d->code);
    d->is_vex = true;
    d->rex = (uint8_t)(0x40 | (~first >> 5 & (lead == 0xc5 ? REX_R : REX_R | REX_X | REX_B)));
    d->map = lead == 0xc5 ? MAP_0F : first & (lead == 0x62 ? 7 : 31);
    d->third = ~last >> 3 & 15;
    d->has_repeat = last & 2;
    d->opcode = cursor_u8(&d->code);
    if (d->map == MAP_PRIMARY)
        cursor_fail(&d->code);
}

static void read_opcode(struct decoder *d)
{
    uint8_t byte = cursor_u8(&d->code);

    for (int count = 0; count < INSTRUCTION_MAX_BYTES; count++, byte = cursor_u8(&d->code)) {
        bool is_rex = (byte & 0xf0) == 0x40;

        if (!is_rex && (byte & 0xe7) != 0x26 && (byte & 0xfc) != 0x64 && byte != 0xf0 &&
            (byte & 0xfe) != 0xf2)
            break;
        d->rex = is_rex ? byte : 0;
        d->is_16_bit |= byte == 0x66;
        d->has_short_address |= byte == 0x67;
        d->has_repeat |= (byte & 0xfe) == 0xf2;
    }
    d->is_16_bit &= !(d->rex & REX_W);
    d->opcode = byte;
    if (byte == 0xc4 || byte == 0xc5 || byte == 0x62) {
        read_vex(d, byte);
    } else if (byte == 0x0f) {
        byte = cursor_u8(&d->code);
        d->map = byte == 0x38 ? MAP_0F38 : byte == 0x3a ? MAP_0F3A : MAP_0F;
        d->opcode = d->map == MAP_0F ? byte : cursor_u8(&d->code);
    }
}

static int32_t read_immediate(struct decoder *d, bool is_byte)
{
    if (is_byte)
        return (int8_t)cursor_u8(&d->code);
    return d->is_16_bit ? (int16_t)cursor_u16(&d->code) : (int32_t)cursor_u32(&d->code);
}

static void read_operands(struct decoder *d)
{
    uint8_t modrm = cursor_u8(&d->code);
    int mode = modrm >> 6, low = modrm & 7;
    bool has_index = false;

    d->extension = modrm >> 3 & 7;
    d->reg = d->extension | (d->rex & REX_R) << 1;
    d->target = d->base = NO_REGISTER;
    if (mode == 3) {
        d->target = low | (d->rex & REX_B) << 3;
        return;
    }
    if (low == 4) {
        uint8_t sib = cursor_u8(&d->code);

        has_index = (sib >> 3 & 7) != 4 || d->rex & REX_X;
        low = sib & 7;
    }
    if (mode == 1)
        d->displacement = read_immediate(d, true);
    else if (mode == 2 || low == 5)
        d->displacement = (int32_t)cursor_u32(&d->code);
    if (!has_index && !d->has_short_address && (mode || low != 5))
        d->base = low | (d->rex & REX_B) << 3;
}

static struct instruction effect(enum effect kind, int32_t operand)
{
    return (struct instruction){kind, .moved = NO_REGISTER, .operand = operand};
}

static struct instruction writes(int first, int second)
{
    struct instruction out = effect(EFFECT_PLAIN, 0);

    out.written = (first < 0 ? 0 : 1u << first) | (second < 0 ? 0 : 1u << second);
    return out;
}

#define WRITES(reg) writes(reg, NO_REGISTER)
#define UNKNOWN effect(EFFECT_UNKNOWN, 0)

/* Without a REX prefix, the byte registers 4 to 7 are parts of the first four. */
static int sized(const struct decoder *d, int reg, bool is_byte)
{
    return is_byte && !d->rex && reg >= 4 ? reg - 4 : reg;
}

static struct instruction moves_stack(const struct decoder *d, enum effect kind, int reg)
{
    return d->is_16_bit ? UNKNOWN : (struct instruction){kind, .moved = reg};
}

static struct instruction copies(const struct decoder *d, int to, int from, int32_t addend)
{
    if (!(d->rex & REX_W))
        return WRITES(to);
    if (to == ENCODED_RSP && from == ENCODED_RSP && addend != INT32_MIN)
        return effect(EFFECT_GROW_STACK, -addend);
    if (to == ENCODED_RSP && from == ENCODED_RBP)
        return effect(EFFECT_SP_FROM_FP, addend);
    return to == ENCODED_RBP && from == ENCODED_RSP ? effect(EFFECT_FP_FROM_SP, addend)
                                                    : WRITES(to);
}

static struct instruction decode_arithmetic_immediate(struct decoder *d)
{
    enum {
        ADD = 0,
        SUB = 5,
        CMP = 7
    };
    int32_t value = read_immediate(d, d->opcode != 0x81);

    if (d->opcode != 0x80 && value != INT32_MIN && (d->extension == ADD || d->extension == SUB))
        return copies(d, d->target, d->target, d->extension == ADD ? value : -value);
    return WRITES(d->extension == CMP ? NO_REGISTER : sized(d, d->target, d->opcode == 0x80));
}

static struct instruction decode_group_ff(const struct decoder *d)
{
    switch (d->extension) {
    case 0 ... 1:
        return WRITES(d->target);
    case 2:
        return effect(EFFECT_CALL, 0);
    case 4:
        return effect(EFFECT_INDIRECT_JUMP, 0);
    case 6:
        return moves_stack(d, EFFECT_PUSH, d->target);
    default:
        return UNKNOWN;
    }
}

static struct instruction decode_primary_with_operands(struct decoder *d)
{
    uint8_t opcode = d->opcode;
    bool is_byte = !(opcode & 1);

    read_operands(d);

    int target = sized(d, d->target, is_byte);
    int reg = sized(d, d->reg, is_byte);
    bool moves_fp = d->rex & REX_W && reg == ENCODED_RBP && d->base == ENCODED_RSP;

    switch (opcode) {
    case 0x00 ... 0x33: /* add, or, adc, sbb, and, sub, xor */
    case 0x88:
    case 0x8a:
        return WRITES(opcode & 2 ? reg : target);
    case 0x38 ... 0x3b: /* cmp, test, x87 */
    case 0x84 ... 0x85:
    case 0xd8 ... 0xdf:
        return WRITES(NO_REGISTER);
    case 0x69: /* imul */
    case 0x6b:
        read_immediate(d, opcode == 0x6b);
        return WRITES(reg);
    case 0x63: /* movsxd */
        return WRITES(reg);
    case 0x80 ... 0x81:
    case 0x83:
        return decode_arithmetic_immediate(d);
    case 0x86 ... 0x87: /* xchg */
        return writes(reg, target);
    case 0x89:
        return moves_fp ? effect(EFFECT_STORE_FP, d->displacement) : copies(d, target, reg, 0);
    case 0x8b:
        return moves_fp ? effect(EFFECT_LOAD_FP, d->displacement) : copies(d, reg, target, 0);
    case 0x8d: /* lea */
        return copies(d, reg, d->base, d->displacement);
    case 0x8f:
        return d->extension ? UNKNOWN : moves_stack(d, EFFECT_POP, target);
    case 0xc0 ... 0xc1: /* shifts, mov of an immediate */
    case 0xc6 ... 0xc7:
        read_immediate(d, opcode != 0xc7);
        return opcode >= 0xc6 && d->extension ? UNKNOWN : WRITES(target);
    case 0xd0 ... 0xd3: /* shifts, inc, dec */
    case 0xfe:
        return WRITES(target);
    case 0xf6 ... 0xf7: /* test, not, neg, mul, div */
        if (d->extension < 2)
            read_immediate(d, is_byte);
        return WRITES(d->extension == 2 || d->extension == 3 ? target : NO_REGISTER);
    case 0xff:
        return decode_group_ff(d);
    default:
        return UNKNOWN;
    }
}

static struct instruction decode_primary(struct decoder *d)
{
    uint8_t opcode = d->opcode;
    int reg = (opcode & 7) | (d->rex & REX_B) << 3;

    if (opcode < 0x40 && (opcode & 7) >= 6)
        return UNKNOWN;
    if ((opcode < 0x40 && (opcode & 7) >= 4) || (opcode & 0xfe) == 0xa8) { /* rax and a constant */
        read_immediate(d, !(opcode & 1));
        return WRITES(0);
    }
    switch (opcode) {
    case 0x50 ... 0x57:
        return moves_stack(d, EFFECT_PUSH, reg);
    case 0x58 ... 0x5f:
        return moves_stack(d, EFFECT_POP, reg);
    case 0x68:
    case 0x6a:
        read_immediate(d, opcode == 0x6a);
        return moves_stack(d, EFFECT_PUSH, NO_REGISTER);
    case 0x9c ... 0x9d: /* of the flags */
        return moves_stack(d, opcode == 0x9c ? EFFECT_PUSH : EFFECT_POP, NO_REGISTER);
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        return effect(EFFECT_BRANCH, read_immediate(d, true));
    case 0xe8:
        cursor_u32(&d->code);
        return effect(EFFECT_CALL, 0);
    case 0xe9:
    case 0xeb:
        return effect(EFFECT_JUMP, read_immediate(d, opcode == 0xeb));
    case 0x90 ... 0x97: /* xchg with rax */
        return reg || d->has_repeat ? writes(0, reg) : effect(EFFECT_NOP, 0);
    case 0xa0 ... 0xa3: /* mov with an absolute address */
        cursor_span(&d->code, d->has_short_address ? sizeof(uint32_t) : sizeof(uint64_t));
        return WRITES(0);
    case 0xb0 ... 0xbf: /* mov of an immediate */
        read_immediate(d, opcode < 0xb8);
        if (opcode >= 0xb8 && d->rex & REX_W)
            cursor_u32(&d->code);
        return WRITES(sized(d, reg, opcode < 0xb8));
    case 0x98 ... 0x99: /* conversions, flags, strings */
    case 0x9b:
    case 0x9e ... 0x9f:
    case 0xa4 ... 0xa7:
    case 0xaa ... 0xaf:
    case 0xf5:
    case 0xf8 ... 0xf9:
    case 0xfc ... 0xfd:
        return WRITES(NO_REGISTER);
    case 0xc3:
        return effect(EFFECT_RETURN, 0);
    case 0xc9:
        return moves_stack(d, EFFECT_LEAVE, ENCODED_RBP);
    case 0xcc:
    case 0xf4:
        return effect(EFFECT_TRAP, 0);
    default:
        return decode_primary_with_operands(d);
    }
}

/* Most of this map works on vectors. These are the rest, where VEX does not give them to masks. */
static struct instruction decode_0f_integer(struct decoder *d)
{
    switch (d->opcode) {
    case 0x1f:
        return effect(EFFECT_NOP, 0);
    case 0x1e: /* rdssp; the others are endbr64 and nops */
        return WRITES(d->extension == 1 ? d->target : NO_REGISTER);
    case 0xae: /* rdfsbase; the others are fences and saves of state */
        return WRITES(d->extension < 2 ? d->target : NO_REGISTER);
    case 0x02 ... 0x03: /* lar, lsl, cmov, imul, movzx, popcnt, bsf, bsr, movsx */
    case 0x40 ... 0x4f:
    case 0xaf:
    case 0xb6 ... 0xb8:
    case 0xbc ... 0xbf:
        return WRITES(d->reg);
    case 0x90 ... 0x9f: /* set */
        return WRITES(sized(d, d->target, true));
    case 0xba: /* bt and its kin */
        return WRITES(d->extension == 4 ? NO_REGISTER : d->target);
    case 0x00: /* sldt, shld, bts, shrd, cmpxchg, btr, btc, rdrand */
    case 0xa4 ... 0xa5:
    case 0xab ... 0xad:
    case 0xb0 ... 0xb1:
    case 0xb3:
    case 0xbb:
    case 0xc7:
        return WRITES(d->target);
    case 0xc0 ... 0xc1: /* xadd */
        return writes(d->reg, d->target);
    case 0xb9: /* ud1, ud0 */
    case 0xff:
        return effect(EFFECT_TRAP, 0);
    default:
        return WRITES(NO_REGISTER);
    }
}

static struct instruction decode_0f_with_operands(struct decoder *d)
{
    uint8_t opcode = d->opcode;

    read_operands(d);
    if ((opcode & 0xfc) == 0x70 || (opcode & 0xf7) == 0xa4 || opcode == 0xba || opcode == 0xc2 ||
        (opcode >= 0xc4 && opcode <= 0xc6))
        cursor_u8(&d->code);
    switch (opcode) {
    case 0x78 ... 0x79: /* without EVEX, AMD's extrq and insertq */
        return d->is_vex ? WRITES(d->has_repeat ? d->reg : NO_REGISTER) : UNKNOWN;
    case 0x2c ... 0x2d: /* conversions to an integer */
        return WRITES(d->has_repeat ? d->reg : NO_REGISTER);
    case 0x50: /* movmskps, pextrw, pmovmskb */
    case 0xc5:
    case 0xd7:
        return WRITES(d->reg);
    case 0x7e: /* movd */
        return WRITES(d->has_repeat ? NO_REGISTER : d->target);
    default:
        if (!d->is_vex)
            return decode_0f_integer(d);
        return WRITES(opcode == 0x93 ? d->reg : NO_REGISTER); /* kmov */
    }
}

static struct instruction decode_0f(struct decoder *d)
{
    if (d->is_vex && d->opcode != 0x77)
        return decode_0f_with_operands(d);
    switch (d->opcode) {
    case 0x05: /* syscall, rdtsc, rdpmc, emms and vzeroupper */
    case 0x31:
    case 0x33:
    case 0x77:
        return WRITES(0);
    case 0xa2: /* cpuid */
        return WRITES(ENCODED_RBX);
    case 0x0b:
        return effect(EFFECT_TRAP, 0);
    case 0x80 ... 0x8f:
        return effect(EFFECT_BRANCH, read_immediate(d, false));
    case 0xc8 ... 0xcf: /* bswap */
        return WRITES((d->opcode & 7) | (d->rex & REX_B) << 3);
    case 0x04:
    case 0x06 ... 0x0a:
    case 0x0c:
    case 0x0e ... 0x0f:
    case 0x20 ... 0x27:
    case 0x30:
    case 0x32:
    case 0x34 ... 0x3f:
    case 0xa0 ... 0xa1:
    case 0xa6 ... 0xaa:
    case 0xb2:
    case 0xb4 ... 0xb5:
        return UNKNOWN;
    default:
        return decode_0f_with_operands(d);
    }
}

static struct instruction decode_0f38(struct decoder *d)
{
    read_operands(d);
    if (d->opcode < 0xe0)
        return WRITES(NO_REGISTER);
    if (d->is_vex && d->opcode == 0xf3) /* blsr and its kin */
        return WRITES(d->third);
    /* mulx has two results. */
    return writes(d->reg, d->is_vex && d->opcode == 0xf6 ? d->third : NO_REGISTER);
}

static struct instruction decode_0f3a(struct decoder *d)
{
    read_operands(d);
    cursor_u8(&d->code);
    if (d->opcode == 0xf0) /* rorx */
        return WRITES(d->reg);
    return WRITES((d->opcode & 0xfc) == 0x14 ? d->target : NO_REGISTER); /* pextr */
}

static struct instruction decode(struct decoder *d)
{
    read_opcode(d);
    switch (d->map) {
    case MAP_PRIMARY:
        return decode_primary(d);
    case MAP_0F:
    case MAP_HALF_FLOAT:
        return decode_0f(d);
    case MAP_0F38:
    case MAP_HALF_FLOAT_38:
        return decode_0f38(d);
    case MAP_0F3A:
        return decode_0f3a(d);
    default:
        return UNKNOWN;
    }
}

struct instruction instruction_decode(struct span code, size_t position)
{
    struct decoder d = {.code = cursor_over(code), .base = NO_REGISTER};

    cursor_seek(&d.code, position);

    struct instruction instruction = decode(&d);

    instruction.len = d.code.position - position;
    instruction.base = d.base;
    instruction.displacement = d.displacement;
    if (d.code.failed || instruction.effect == EFFECT_UNKNOWN ||
        instruction.len > INSTRUCTION_MAX_BYTES)
        return (struct instruction){.len = 1, .moved = NO_REGISTER, .base = NO_REGISTER};
    return instruction;
}

#include "unwind/cfi_program.h"

#include <dwarf.h>
#include <sys/param.h>

#include "arch/arch.h"

#define OPERAND_MASK 0x3f

/* DW_CFA_AARCH64_, which older releases of dwarf.h lack. */
#define NEGATE_RA_STATE_WITH_PC 0x2c
#define NEGATE_RA_STATE 0x2d

struct program {
    const struct fde *fde;
    const struct cfi_row_sink *sink; /* NULL in the CIE's instructions */
    struct cursor code;              /* any fault fails it */
    uint64_t location;
    struct cfi_state state;
    struct cfi_state initial;
    struct cfi_state *remembered;
    size_t remembered_count;
};

static void advance_to(struct program *program, uint64_t location)
{
    uint64_t end = MIN(location, program->fde->end);

    if (!program->sink || location < program->location)
        cursor_fail(&program->code);
    if (program->code.failed)
        return;
    if (program->location < end)
        program->sink->receive(program->sink->context, program->location, end, &program->state);
    program->location = location;
}

static void advance_by(struct program *program, uint64_t steps)
{
    advance_to(program, program->location + steps * program->fde->cie->code_alignment);
}

/* PLACE_COUNT for a register that a walk does not carry. */
static size_t place_number(const struct program *program, uint64_t reg)
{
    if (reg == program->fde->cie->return_address_column)
        return SAVED_RETURN_ADDRESS;
    if (reg == ARCH_FP_REGISTER)
        return SAVED_FP;
    if (reg == ARCH_EXTRA_REGISTER)
        return SAVED_EXTRA;
    return reg == ARCH_SP_REGISTER ? PLACE_OF_SP : PLACE_COUNT;
}

static void set_place(struct program *program, uint64_t reg, struct place place)
{
    size_t number = place_number(program, reg);

    if (number < PLACE_COUNT)
        program->state.places[number] = place;
}

static void restore_place(struct program *program, uint64_t reg)
{
    size_t number = place_number(program, reg);

    if (number < PLACE_COUNT)
        program->state.places[number] = program->initial.places[number];
}

static int64_t scale(struct program *program, uint64_t factored)
{
    int64_t offset;

    if (__builtin_mul_overflow((int64_t)factored, program->fde->cie->data_alignment, &offset))
        cursor_fail(&program->code);
    return offset;
}

static int64_t read_offset(struct program *program)
{
    return scale(program, cursor_uleb128(&program->code));
}

static int64_t read_signed_offset(struct program *program)
{
    return scale(program, (uint64_t)cursor_sleb128(&program->code));
}

static struct span read_block(struct cursor *code)
{
    return cursor_span(code, cursor_uleb128(code));
}

static struct place read_place(struct program *program, uint8_t opcode)
{
    struct cursor *code = &program->code;

    switch (opcode) {
    case DW_CFA_offset_extended:
        return (struct place){PLACE_AT_CFA, .offset = read_offset(program)};
    case DW_CFA_offset_extended_sf:
        return (struct place){PLACE_AT_CFA, .offset = read_signed_offset(program)};
    case DW_CFA_GNU_negative_offset_extended:
        return (struct place){PLACE_AT_CFA, .offset = scale(program, -cursor_uleb128(code))};
    case DW_CFA_val_offset:
        return (struct place){PLACE_IS_CFA, .offset = read_offset(program)};
    case DW_CFA_val_offset_sf:
        return (struct place){PLACE_IS_CFA, .offset = read_signed_offset(program)};
    case DW_CFA_register:
        return (struct place){PLACE_IS_REGISTER, .reg = cursor_uleb128(code)};
    case DW_CFA_expression:
        return cfi_match_place_expression(read_block(code), PLACE_AT_REGISTER);
    case DW_CFA_val_expression:
        return cfi_match_place_expression(read_block(code), PLACE_IS_REGISTER);
    case DW_CFA_undefined:
        return (struct place){.kind = PLACE_UNDEFINED};
    case DW_CFA_same_value:
        return (struct place){.kind = PLACE_UNCHANGED};
    default:
        cursor_fail(code);
        return (struct place){.kind = PLACE_UNKNOWN};
    }
}

/* After an expression, DWARF forbids setting only the register or the offset. Assembly does it,
 * and libgcc then goes on from the last pair. */
static void read_cfa_register(struct program *program)
{
    program->state.cfa_register = cursor_uleb128(&program->code);
    program->state.cfa_expression = (struct unwind_rule){.kind = RULE_NONE};
}

static void run_extended(struct program *program, uint8_t opcode)
{
    struct cursor *code = &program->code;
    struct cfi_state *state = &program->state;
    uint64_t reg;

    switch (opcode) {
    case DW_CFA_nop:
        break;
    case NEGATE_RA_STATE:
    case NEGATE_RA_STATE_WITH_PC: /* a walk strips every return address, signed or not */
        if (!ARCH_SIGNS_RETURN_ADDRESSES)
            cursor_fail(code);
        break;
    case DW_CFA_GNU_args_size:
        cursor_uleb128(code);
        break;
    case DW_CFA_set_loc:
        advance_to(program, cfi_read_pointer(code, program->fde->cie->pointer_encoding,
                                             program->fde->instructions_address));
        break;
    case DW_CFA_advance_loc1:
        advance_by(program, cursor_u8(code));
        break;
    case DW_CFA_advance_loc2:
        advance_by(program, cursor_u16(code));
        break;
    case DW_CFA_advance_loc4:
        advance_by(program, cursor_u32(code));
        break;
    case DW_CFA_def_cfa:
        read_cfa_register(program);
        state->cfa_offset = (int64_t)cursor_uleb128(code);
        break;
    case DW_CFA_def_cfa_sf:
        read_cfa_register(program);
        state->cfa_offset = read_signed_offset(program);
        break;
    case DW_CFA_def_cfa_register:
        read_cfa_register(program);
        break;
    case DW_CFA_def_cfa_offset:
        state->cfa_offset = (int64_t)cursor_uleb128(code);
        break;
    case DW_CFA_def_cfa_offset_sf:
        state->cfa_offset = read_signed_offset(program);
        break;
    case DW_CFA_def_cfa_expression:
        state->cfa_expression = cfi_match_cfa_expression(read_block(code));
        break;
    case DW_CFA_restore_extended:
        restore_place(program, cursor_uleb128(code));
        break;
    case DW_CFA_remember_state:
        if (program->remembered_count == CFI_MAX_REMEMBERED_STATES)
            cursor_fail(code);
        else
            program->remembered[program->remembered_count++] = *state;
        break;
    case DW_CFA_restore_state:
        if (!program->remembered_count)
            cursor_fail(code);
        else
            *state = program->remembered[--program->remembered_count];
        break;
    default:
        reg = cursor_uleb128(code);
        set_place(program, reg, read_place(program, opcode));
    }
}

static bool run(struct program *program, struct span instructions)
{
    program->code = cursor_over(instructions);
    while (cursor_left(&program->code)) {
        uint8_t opcode = cursor_u8(&program->code);
        uint8_t operand = opcode & OPERAND_MASK;

        switch (opcode & ~OPERAND_MASK) {
        case DW_CFA_advance_loc:
            advance_by(program, operand);
            break;
        case DW_CFA_offset:
            set_place(program, operand, read_place(program, DW_CFA_offset_extended));
            break;
        case DW_CFA_restore:
            restore_place(program, operand);
            break;
        default:
            run_extended(program, opcode);
        }
    }
    return !program->code.failed;
}

bool cfi_program_run(const struct fde *fde, const struct cfi_row_sink *sink)
{
    struct cfi_state remembered[CFI_MAX_REMEMBERED_STATES];
    struct program program = {.fde = fde,
                              .location = fde->start,
                              .state.cfa_register = UINT64_MAX,
                              .remembered = remembered};

    if (!fde->cie)
        return false;
    program.state.return_address_column = fde->cie->return_address_column;
    if (!run(&program, (struct span){fde->cie->instructions, fde->cie->instruction_bytes}))
        return false;
    program.initial = program.state;
    program.sink = sink;
    if (!run(&program, fde->instructions))
        return false;
    if (program.location < fde->end)
        advance_to(&program, fde->end);
    return true;
}

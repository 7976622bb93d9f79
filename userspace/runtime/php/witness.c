#include "runtime/php/witness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "runtime/symbols.h"

#define WITNESS_MAX_BYTES (16 * KIB)

/* The parts of x86-64's ModRM byte. */
#define MOD_DISP8 1
#define MOD_DISP32 2
#define RM_HAS_SIB 4
#define RM_FROM_IP 5
#define SIB_FROM_SP 0x24
#define SIB_ABSOLUTE 0x25

#define MAX_IMMEDIATE_BYTES 4

struct code {
    uint8_t bytes[WITNESS_MAX_BYTES];
    size_t len;
    uint64_t address;
};

/* Leaves it empty where the function is missing. */
static void read_code(const struct elf_file *file, const struct wanted_symbol *function,
                      struct code *out)
{
    out->address = function->address;
    out->len = MIN(function->size, sizeof(out->bytes));
    if (!runtime_read_file(file, out->address, out->bytes, out->len))
        out->len = 0;
}

/* Moves, comparisons, additions and tests, with the second bytes of movzx and the SSE moves. */
static bool takes_memory_operand(uint8_t opcode)
{
    static const uint8_t opcodes[] = {0x8b, 0x89, 0x88, 0xc6, 0xc7, 0x63, 0x38, 0x39, 0x3b,
                                      0x80, 0x81, 0x83, 0x03, 0x23, 0x2b, 0xf6, 0xb6, 0xb7,
                                      0x10, 0x11, 0x16, 0x29, 0x6e, 0x6f, 0x7e, 0x7f, 0xd6};

    return memchr(opcodes, opcode, sizeof(opcodes));
}

/* Whether the operand at the cursor is `offset` from a register, or is that member of the variable
 * at `variable`. `address` is the cursor's. */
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

/* No instruction is decoded. Other bytes that pass for an operand are rare in so little code. */
static bool uses_offset(const struct code *code, uint64_t offset, uint64_t variable)
{
    for (size_t at = 1; at < code->len; at++) {
        struct cursor operand = cursor_over((struct span){code->bytes + at, code->len - at});

        if (takes_memory_operand(code->bytes[at - 1]) &&
            operand_is(operand, code->address + at, offset, variable))
            return true;
    }
    return false;
}

struct error *php_witness_check(const struct elf_file *file, const struct php_layout *layout)
{
    const struct {
        const char *witness;
        const char *member;
        uint64_t offset;
        uint64_t variable;
    } claims[] = {
        {"zend_is_executing", "current_execute_data", layout->globals_call, layout->globals},
        {"_zend_bailout", "bailout", layout->globals_bailout, layout->globals},
        {"zend_get_executed_filename_ex", "func", offsetof(struct php_call, function), 0},
        {"zend_get_executed_filename_ex", "prev_execute_data", offsetof(struct php_call, caller),
         0},
        {"zend_get_executed_filename_ex", "filename", layout->function_source, 0},
        {"zend_get_call_trampoline_func", "line_start",
         layout->function_source + offsetof(struct php_source, first_line), 0},
        {"zend_get_executed_lineno", "lineno", PHP_OP_LINE, 0},
        {"get_active_function_name", "function_name", offsetof(struct php_function, name), 0},
        {"get_active_class_name", "scope", offsetof(struct php_function, scope), 0},
        {"get_active_class_name", "name", PHP_CLASS_NAME, 0},
        {"zend_init_code_execute_data", "opcodes", layout->function_ops, 0},
        {"pass_two", "last", layout->function_op_count, 0},
        {"zend_generator_check_placeholder_frame", "This", offsetof(struct php_call, object), 0},
        {"zend_generator_check_placeholder_frame", "execute_data", layout->generator_call, 0},
        {"zend_generator_check_placeholder_frame", "node.parent", layout->generator_parent, 0},
        {"zend_fiber_switch_context", "current_fiber_context", layout->globals_context,
         layout->globals},
    };
    struct wanted_symbol witnesses[ARRAY_LEN(claims)];
    AUTO_FREE struct code *code = xcalloc(1, sizeof(*code));

    for (size_t i = 0; i < ARRAY_LEN(claims); i++)
        witnesses[i].name = claims[i].witness;
    runtime_find_symbols(file, witnesses, ARRAY_LEN(witnesses));
    for (size_t i = 0; i < ARRAY_LEN(claims); i++) {
        read_code(file, &witnesses[i], code);
        /* A member that this version lacks has the offset 0. */
        if (claims[i].offset && !uses_offset(code, claims[i].offset, claims[i].variable))
            return error_new("its layout is not that of its API: %s does not have `%s` at %u",
                             claims[i].witness, claims[i].member, (unsigned)claims[i].offset);
    }
    return NULL;
}

static struct code *find_code(const struct elf_file *file, const char *name)
{
    struct wanted_symbol function = {.name = name};
    struct code *code = xcalloc(1, sizeof(*code));

    runtime_find_symbols(file, &function, 1);
    read_code(file, &function, code);
    return code;
}

bool php_witness_is_hybrid(const struct elf_file *file)
{
    static const uint8_t result[] = {0xb8, PHP_VM_KIND_HYBRID, 0, 0, 0}; /* mov eax, kind */
    AUTO_FREE struct code *code = find_code(file, "zend_vm_kind");

    return memmem(code->bytes, code->len, result, sizeof(result));
}

/* The function lowers the stack pointer, saves registers above it, and hands it over in rax. With
 * support for shadow stacks it lowers the pointer twice. */
void php_witness_saved_registers(const struct elf_file *file, struct php_saved_registers *out)
{
    AUTO_FREE struct code *code = find_code(file, "jump_fcontext");
    const uint8_t *end = memmem(code->bytes, code->len, "\x48\x89\xe0", 3); /* mov rax, rsp */
    int sp = 0; /* these three are from the return address */
    int fp = 0;
    int extra = 0;

    *out = (struct php_saved_registers){0};
    for (const uint8_t *at = code->bytes; end && end - at > 4; at++) {
        if (!memcmp(at, "\x48\x8d\x64\x24", 4)) /* lea rsp, [rsp + n] */
            sp += (int8_t)at[4];
        else if (!memcmp(at, "\x48\x89\x6c\x24", 4)) /* mov [rsp + n], rbp */
            fp = sp + (int8_t)at[4];
        else if (!memcmp(at, "\x48\x89\x5c\x24", 4)) /* mov [rsp + n], rbx */
            extra = sp + (int8_t)at[4];
    }
    if (fp < 0 && extra < 0 && sp <= MIN(fp, extra) && sp >= -UINT8_MAX)
        *out =
            (struct php_saved_registers){(uint8_t)-sp, (uint8_t)(fp - sp), (uint8_t)(extra - sp)};
}

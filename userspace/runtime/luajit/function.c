#include "runtime/luajit/function.h"

#include <string.h>
#include <sys/param.h>

#define SCAN_MAX_INSTRUCTIONS 32768
#define VARIABLES_MAX_BYTES (16 * KIB)
#define FIRST_VARIABLE_LETTER 7 /* a lower byte stands for a hidden variable of a loop */

#define OPERAND_A(instruction) ((uint8_t)((instruction) >> 8))
#define OPERAND_C(instruction) ((uint8_t)((instruction) >> 16))
#define OPERAND_D(instruction) ((instruction) >> 16)

static uint64_t bytecode_of(const struct luajit_function *function)
{
    return function->address + sizeof(function->prototype);
}

/* All of its arrays are part of it, in this order. */
static bool is_sound(uint64_t address, const struct luajit_prototype *prototype)
{
    uint64_t objects = sizeof(*prototype) + prototype->instruction_count * LUAJIT_INSTRUCTION_BYTES;
    uint64_t constants = prototype->constants - address;

    return prototype->instruction_count && constants <= prototype->size_bytes &&
           constants - objects - prototype->object_count * LUAJIT_SLOT_BYTES < LUAJIT_SLOT_BYTES;
}

bool luajit_function_read(struct luajit_heap *heap, uint64_t address, struct luajit_function *out)
{
    struct luajit_prototype *prototype = &out->prototype;
    struct luajit_string chunk_name;

    if (!luajit_heap_object(heap, address, LUAJIT_PROTOTYPE, prototype, sizeof(*prototype)) ||
        !is_sound(address, prototype) ||
        !luajit_heap_object(heap, prototype->chunk_name, LUAJIT_STRING, &chunk_name,
                            sizeof(chunk_name)))
        return false;
    out->address = address;
    out->mark =
        luajit_prototype_mark(luajit_prototype_shape(prototype), luajit_string_mark(&chunk_name));
    return true;
}

uint32_t luajit_function_position(const struct luajit_function *function, uint64_t pc)
{
    uint64_t position = (pc - bytecode_of(function)) / LUAJIT_INSTRUCTION_BYTES;

    return position <= function->prototype.instruction_count ? (uint32_t)position : UINT32_MAX;
}

bool luajit_function_around(struct luajit_heap *heap, uint64_t pc, struct luajit_function *out)
{
    uint64_t address = (pc - sizeof(out->prototype)) & -(uint64_t)LUAJIT_SLOT_BYTES;

    for (size_t i = 0; i < SCAN_MAX_INSTRUCTIONS / 2; i++, address -= LUAJIT_SLOT_BYTES) {
        uint8_t type;

        if (!luajit_heap_read(heap, address + offsetof(struct luajit_prototype, type), &type, 1))
            return false;
        if (type == LUAJIT_PROTOTYPE && luajit_function_read(heap, address, out))
            return luajit_function_position(out, pc) != UINT32_MAX;
    }
    return false;
}

/* The first instruction is the function's header, which has no entry in the table. */
uint32_t luajit_function_line(struct luajit_heap *heap, const struct luajit_function *function,
                              uint32_t position)
{
    const struct luajit_prototype *prototype = &function->prototype;
    size_t width = prototype->line_count < 256 ? 1 : prototype->line_count < 65536 ? 2 : 4;
    uint32_t offset = 0;

    if (!position || position > prototype->instruction_count || !prototype->lines)
        return 0;
    if (position > 1 &&
        !luajit_heap_read(heap, prototype->lines + (position - 2) * width, &offset, width))
        return 0;
    return offset <= prototype->line_count ? prototype->first_line + offset : 0;
}

/* Gives 0, a comparison, where there is none. */
static uint32_t instruction_at(struct luajit_heap *heap, const struct luajit_function *function,
                               uint32_t index)
{
    uint32_t instruction;

    return index < function->prototype.instruction_count &&
                   luajit_heap_read(heap, bytecode_of(function) + index * sizeof(instruction),
                                    &instruction, sizeof(instruction))
               ? instruction
               : 0;
}

bool luajit_function_calls(struct luajit_heap *heap, const struct luajit_function *function)
{
    for (uint32_t i = 0; i < function->prototype.instruction_count; i++) {
        if (i == SCAN_MAX_INSTRUCTIONS || luajit_is_call(instruction_at(heap, function, i)))
            return true;
    }
    return false;
}

/* The part of a prototype from `address` on, as far as it fits. */
static struct cursor read_rest(struct luajit_heap *heap, const struct luajit_function *function,
                               uint64_t address, uint8_t *buffer, size_t size)
{
    uint64_t offset = address - function->address;
    size_t len =
        offset < function->prototype.size_bytes ? function->prototype.size_bytes - offset : 0;

    len = MIN(len, size);
    return cursor_over(
        (struct span){buffer, luajit_heap_read(heap, address, buffer, len) ? len : 0});
}

/* Takes a text that ends in NUL, and cuts it to fit. */
static void take_name(struct cursor *cursor, char out[LUAJIT_NAME_BYTES], size_t len)
{
    for (uint8_t letter; (letter = cursor_u8(cursor));) {
        if (len < LUAJIT_NAME_BYTES - 1)
            out[len++] = (char)letter;
    }
    out[len] = '\0';
}

bool luajit_function_upvalue_name(struct luajit_heap *heap, const struct luajit_function *function,
                                  uint32_t index, char out[LUAJIT_NAME_BYTES])
{
    uint8_t buffer[2 * KIB];
    struct cursor names =
        read_rest(heap, function, function->prototype.upvalue_names, buffer, sizeof(buffer));

    if (index >= function->prototype.upvalue_count)
        return false;
    for (uint32_t i = 0; i <= index; i++)
        take_name(&names, out, 0);
    return !names.failed && *out;
}

/* Variables are listed by where their scopes begin, and those in scope have the slots in that
 * order. Gives "" for a slot that is no variable. */
static bool variable_name(struct cursor variables, uint32_t index, uint32_t slot,
                          char out[LUAJIT_NAME_BYTES])
{
    uint64_t start = 0;

    for (uint8_t first; (first = cursor_u8(&variables));) {
        *out = '\0';
        if (first >= FIRST_VARIABLE_LETTER) {
            *out = (char)first;
            take_name(&variables, out, 1);
        }
        start += cursor_uleb128(&variables);
        if (start > index)
            break;
        if (index - start < cursor_uleb128(&variables) && !slot--)
            return !variables.failed;
    }
    *out = '\0';
    return !variables.failed;
}

static uint64_t constant_object(struct luajit_heap *heap, const struct luajit_function *function,
                                uint32_t index)
{
    const struct luajit_prototype *prototype = &function->prototype;

    return index < prototype->object_count
               ? luajit_heap_word(heap, prototype->constants - (index + 1) * LUAJIT_SLOT_BYTES)
               : 0;
}

/* A definition makes the closure in a variable's slot, or else stores it by its next instruction.
 */
static bool name_definition(struct luajit_heap *heap, const struct luajit_function *function,
                            struct cursor variables, uint32_t index, char out[LUAJIT_NAME_BYTES])
{
    uint32_t slot = OPERAND_A(instruction_at(heap, function, index));
    uint32_t next = instruction_at(heap, function, index + 1);
    uint8_t opcode = (uint8_t)next;
    bool knows_variables = variable_name(variables, index + 1, slot, out);

    if (knows_variables && *out)
        return true;
    if (opcode == LUAJIT_OP_USETV && OPERAND_D(next) == slot)
        return luajit_function_upvalue_name(heap, function, OPERAND_A(next), out);
    if ((opcode == LUAJIT_OP_GSET || opcode == LUAJIT_OP_TSETS) && OPERAND_A(next) == slot) {
        uint32_t key = opcode == LUAJIT_OP_GSET ? OPERAND_D(next) : OPERAND_C(next);

        return luajit_heap_string(heap, constant_object(heap, function, key), out,
                                  LUAJIT_NAME_BYTES);
    }
    /* Past its 256th constant, a function has a field's name in a slot. */
    return knows_variables && opcode != LUAJIT_OP_TSETV;
}

void luajit_function_each_child(struct luajit_heap *heap, const struct luajit_function *function,
                                void (*visit)(void *context, uint64_t child, const char *name),
                                void *context)
{
    const uint8_t has_children = 1;
    uint8_t buffer[VARIABLES_MAX_BYTES];
    char name[LUAJIT_NAME_BYTES];

    if (!(function->prototype.flags & has_children))
        return;

    struct cursor variables =
        read_rest(heap, function, function->prototype.variables, buffer, sizeof(buffer));
    uint32_t count = MIN(function->prototype.instruction_count, SCAN_MAX_INSTRUCTIONS);

    for (uint32_t index = 0; index < count && heap->steps_left; index++) {
        uint32_t instruction = instruction_at(heap, function, index);

        if ((uint8_t)instruction != LUAJIT_OP_FNEW)
            continue;
        luajit_heap_spend(heap, sizeof(buffer) / 256);
        visit(context, constant_object(heap, function, OPERAND_D(instruction)),
              name_definition(heap, function, variables, index, name) ? name : NULL);
    }
}

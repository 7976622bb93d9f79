#include "runtime/hotspot/method.h"

#include <sys/param.h>

#include "runtime/hotspot/java_name.h"
#include "runtime/hotspot/symbol.h"

#define LINES_MAX_BYTES 32768
#define LINES_LONG_STEP 0xff

#define INVOKE_VIRTUAL 0xb6
#define INVOKE_DYNAMIC 0xba
#define FIRST_INTERNAL_OPCODE 0xca /* a breakpoint, or HotSpot's quicker form of any bytecode */

static uint32_t signed_step(const struct vm *vm, struct cursor *stream)
{
    uint32_t number = vm_stream_number(vm, stream);

    return number >> 1 ^ -(number & 1);
}

/* The table follows the bytecodes, as steps in bytecode index and line, in no particular order. */
static void find_lines(const struct vm_view *view, const struct method *method, int64_t bci,
                       struct runtime_line *out)
{
    uint64_t start = method->bytecodes + method->bytecode_count;
    uint64_t end = method->fixed.address + 8 * vm_field(view, &method->fixed, VM_CONST_WORDS, 4);
    uint8_t table[LINES_MAX_BYTES];
    size_t len = MIN(end - start, sizeof(table));

    if (!(vm_field(view, &method->fixed, VM_CONST_FLAGS, 2) & vm_value(view, VM_HAS_LINES)) ||
        end <= start || !target_read(view->memory, start, table, len))
        return;

    struct cursor stream = cursor_over((struct span){table, len});
    uint32_t index = 0;
    uint32_t line = 0;
    int64_t best = -1;

    for (uint8_t step; (step = cursor_u8(&stream));) {
        index += step == LINES_LONG_STEP ? signed_step(view->vm, &stream) : step >> 3U;
        line += step == LINES_LONG_STEP ? signed_step(view->vm, &stream) : step & 7U;
        /* The class file's parser refuses such a row, so this is another encoding. */
        if (index >= method->bytecode_count || line > UINT16_MAX)
            cursor_fail(&stream);
        if (!out->start_line || line < out->start_line)
            out->start_line = line;
        if (index <= MAX(bci, 0) && index > best) {
            best = index;
            out->line = line;
        }
    }
    if (stream.failed)
        out->line = out->start_line = 0;
}

bool method_read(const struct vm_view *view, uint64_t address, struct method *out)
{
    if (!address || address % 8 ||
        !vm_object_read(view, target_u64(view->memory, address + vm_value(view, VM_METHOD_CONST)),
                        vm_value(view, VM_SIZE_OF_CONST), &out->fixed))
        return false;
    out->bytecodes = out->fixed.address + out->fixed.len;
    out->bytecode_count = vm_field(view, &out->fixed, VM_CONST_CODE_SIZE, 2);
    return true;
}

bool method_calls_at(const struct vm_view *view, const struct method *method, int64_t bci)
{
    uint8_t opcode;

    return bci >= 0 && bci < (int64_t)method->bytecode_count &&
           target_read(view->memory, method->bytecodes + (uint64_t)bci, &opcode, 1) &&
           ((opcode >= INVOKE_VIRTUAL && opcode <= INVOKE_DYNAMIC) ||
            opcode >= FIRST_INTERNAL_OPCODE);
}

/* A pool and its class point at each other, unless the class has been redefined with a new one. */
static bool read_class(const struct vm_view *view, const struct vm_object *pool,
                       struct vm_object *out)
{
    uint64_t address = vm_field(view, pool, VM_POOL_HOLDER, 8);
    uint64_t last = MAX(vm_value(view, VM_CLASS_POOL), vm_value(view, VM_CLASS_NAME));

    if (vm_value(view, VM_CLASS_SOURCE) != VM_ABSENT)
        last = MAX(last, vm_value(view, VM_CLASS_SOURCE));
    if (!vm_object_read(view, address, last + 8, out))
        return false;

    uint64_t current = vm_field(view, out, VM_CLASS_POOL, 8);

    return current == pool->address ||
           target_u64(view->memory, current + vm_value(view, VM_POOL_HOLDER)) == address;
}

bool method_name(const struct vm_view *view, const struct method *method, int64_t bci,
                 struct runtime_line *out)
{
    const struct vm_object *fixed = &method->fixed;
    struct vm_object pool;
    struct vm_object holder;
    char class_name[SYMBOL_MAX_BYTES];
    char name[SYMBOL_MAX_BYTES];
    char descriptor[SYMBOL_MAX_BYTES];

    if (!vm_object_read(view, vm_field(view, fixed, VM_CONST_POOL, 8),
                        vm_value(view, VM_SIZE_OF_POOL), &pool) ||
        !read_class(view, &pool, &holder) ||
        !symbol_read(view, vm_field(view, &holder, VM_CLASS_NAME, 8), class_name) ||
        !symbol_read_constant(view, &pool, vm_field(view, fixed, VM_CONST_NAME, 2), name) ||
        !symbol_read_constant(view, &pool, vm_field(view, fixed, VM_CONST_SIGNATURE, 2),
                              descriptor) ||
        !java_method_name(class_name, name, descriptor, out->function))
        return false;

    uint64_t source = vm_value(view, VM_POOL_SOURCE) == VM_ABSENT
                          ? vm_field(view, &holder, VM_CLASS_SOURCE, 2)
                          : vm_field(view, &pool, VM_POOL_SOURCE, 2);

    out->file[0] = '\0';
    out->line = out->start_line = 0;
    if (symbol_read_constant(view, &pool, source, name))
        java_source_path(class_name, name, out->file);
    find_lines(view, method, bci, out);
    return true;
}

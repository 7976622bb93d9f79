#include "runtime/hotspot/vm.h"

#define NUMBER_MAX_BYTES 5
#define NUMBER_FIRST_HIGH_BYTE 192
#define NUMBER_BITS_PER_BYTE 6

/* From this version on, each byte of a number is one higher, so that none is zero. */
#define VERSION_WITHOUT_ZERO_BYTES 20

bool vm_object_read(const struct vm_view *view, uint64_t address, uint64_t len,
                    struct vm_object *out)
{
    out->address = address;
    out->len = len;
    return address && address % 8 == 0 && len <= sizeof(out->bytes) &&
           target_read(view->memory, address, out->bytes, len);
}

uint64_t vm_field(const struct vm_view *view, const struct vm_object *object, enum vm_value id,
                  size_t bytes)
{
    struct cursor cursor = cursor_over((struct span){object->bytes, object->len});
    uint64_t value = 0;

    cursor_seek(&cursor, vm_value(view, id));
    cursor_read(&cursor, &value, bytes);
    return value;
}

uint64_t vm_code_start(const struct vm_view *view, const struct vm_object *nmethod)
{
    return view->vm->layout.code_is_offset
               ? nmethod->address + vm_field(view, nmethod, VM_BLOB_CODE_OFFSET, 4)
               : vm_field(view, nmethod, VM_BLOB_CODE_BEGIN, 8);
}

uint32_t vm_stream_number(const struct vm *vm, struct cursor *stream)
{
    uint32_t bias = vm->major_version >= VERSION_WITHOUT_ZERO_BYTES;
    uint32_t sum = 0;

    for (int i = 0; i < NUMBER_MAX_BYTES; i++) {
        uint32_t byte = cursor_u8(stream);

        if (byte < bias)
            cursor_fail(stream);
        sum += (byte - bias) << NUMBER_BITS_PER_BYTE * i;
        if (byte < NUMBER_FIRST_HIGH_BYTE)
            break;
    }
    return stream->failed ? 0 : sum;
}

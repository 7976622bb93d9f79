#include "runtime/v8/heap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_ARRAY_BYTES (1 << 20)
#define MAX_STRING_DEPTH 64

uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
    return v8_is_object(object) ? target_u64(heap->memory, object - V8_TAG + offset) : 0;
}

uint32_t v8_type(const struct v8_heap *heap, uint64_t object)
{
    uint64_t map = v8_field(heap, object, 0);
    uint16_t type;

    if (!v8_is_object(map) ||
        !target_read(heap->memory, map - V8_TAG + heap->facts->map_type, &type, sizeof(type)) ||
        type == UINT16_MAX)
        return V8_NOT_AN_OBJECT;
    return type;
}

uint64_t v8_typed_field(const struct v8_heap *heap, uint64_t object, uint64_t offset, uint32_t type)
{
    uint64_t field = v8_field(heap, object, offset);

    return v8_type(heap, field) == type ? field : 0;
}

int32_t v8_smi(uint64_t word)
{
    return (uint32_t)word ? -1 : (int32_t)(word >> V8_SMI_SHIFT);
}

uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint64_t index)
{
    int32_t len = v8_smi(v8_field(heap, array, heap->facts->array_length));

    if (len < 0 || index >= (uint64_t)len)
        return 0;
    return v8_field(heap, array, heap->facts->array_data + index * sizeof(uint64_t));
}

uint8_t *v8_read_bytes(const struct v8_heap *heap, uint64_t array, size_t *len)
{
    const struct v8_facts *facts = heap->facts;
    uint32_t type = v8_type(heap, array);
    bool is_bytecode = type == facts->bytecode_type;

    if (!is_bytecode && type != facts->bytes_type && type != facts->trusted_bytes_type)
        return NULL;
    *len = (uint32_t)v8_smi(v8_field(heap, array, facts->array_length));
    if (*len > MAX_ARRAY_BYTES)
        return NULL;

    AUTO_FREE uint8_t *bytes = xreallocarray(NULL, *len + 1, 1);
    uint64_t data = array - V8_TAG + (is_bytecode ? facts->bytecode_data : facts->array_data);

    return target_read(heap->memory, data, bytes, *len) ? TAKE(bytes) : NULL;
}

static uint32_t length_of(const struct v8_heap *heap, uint64_t string)
{
    return target_u32(heap->memory, string - V8_TAG + heap->facts->string_length);
}

int32_t v8_string_length(const struct v8_heap *heap, uint64_t string)
{
    if (v8_type(heap, string) >= heap->facts->first_nonstring_type)
        return -1;

    uint32_t len = length_of(heap, string);

    return len <= INT32_MAX ? (int32_t)len : -1;
}

/* The address of the characters follows the resource's. In a string too small for that, it follows
 * the resource's own table of virtual functions. */
static uint64_t external_chars(const struct v8_heap *heap, uint64_t string, uint32_t type)
{
    uint32_t resource = heap->facts->external_resource;

    if (type & V8_STRING_IS_UNCACHED)
        return target_u64(heap->memory, v8_field(heap, string, resource) + sizeof(uint64_t));
    return v8_field(heap, string, resource + sizeof(uint64_t));
}

/* Narrows `run`, whose count is what is wanted, to the characters from `start` on. */
static bool find_run(const struct v8_heap *heap, uint64_t string, uint64_t start,
                     struct v8_run *run)
{
    const struct v8_facts *facts = heap->facts;

    for (int depth = 0; depth < MAX_STRING_DEPTH; depth++) {
        uint32_t type = v8_type(heap, string);
        uint32_t len = type < facts->first_nonstring_type ? length_of(heap, string) : 0;

        if (start >= len)
            return false;
        run->count = (uint32_t)MIN(run->count, len - start);
        run->width = type & V8_STRING_IS_ONE_BYTE ? 1 : 2;
        switch (type & V8_STRING_REPRESENTATION) {
        case V8_STRING_SEQUENTIAL:
            run->address = string - V8_TAG + facts->string_chars + start * run->width;
            return true;
        case V8_STRING_EXTERNAL:
            run->address = external_chars(heap, string, type);
            if (!run->address)
                return false;
            run->address += start * run->width;
            return true;
        case V8_STRING_CONS: {
            uint64_t first = v8_field(heap, string, facts->cons_first);
            uint32_t first_len = length_of(heap, first);

            string = start < first_len ? first : v8_field(heap, string, facts->cons_second);
            start -= start < first_len ? 0 : first_len;
            break;
        }
        case V8_STRING_SLICED:
            start += (uint32_t)v8_smi(v8_field(heap, string, facts->sliced_offset));
            string = v8_field(heap, string, facts->sliced_parent);
            break;
        case V8_STRING_THIN:
            string = v8_field(heap, string, facts->thin_actual);
            break;
        default:
            return false;
        }
    }
    return false;
}

bool v8_string_run(const struct v8_heap *heap, uint64_t string, struct v8_run *out)
{
    int32_t len = v8_string_length(heap, string);

    out->count = (uint32_t)len;
    return len > 0 && find_run(heap, string, 0, out) && out->count == (uint32_t)len;
}

bool v8_string_units(const struct v8_heap *heap, uint64_t string, uint32_t start, uint32_t count,
                     uint16_t *out)
{
    while (count) {
        struct v8_run run = {.count = count};

        if (!find_run(heap, string, start, &run) ||
            !target_read(heap->memory, run.address, out, (size_t)run.count * run.width))
            return false;
        for (size_t i = run.width == 1 ? run.count : 0; i--;)
            out[i] = ((const uint8_t *)out)[i];
        out += run.count;
        start += run.count;
        count -= run.count;
    }
    return true;
}

static bool read_units(void *units, uint64_t offset, void *out, size_t len)
{
    memcpy(out, (const char *)units + offset, len);
    return true;
}

bool v8_string_text(const struct v8_heap *heap, uint64_t string, char out[RUNTIME_TEXT_BYTES])
{
    uint16_t units[RUNTIME_TEXT_BYTES];
    struct target_memory copy = {
        .bytes_left = sizeof(units), .reads_left = 1, .read = read_units, .context = units};
    int32_t len = v8_string_length(heap, string);

    len = MIN(len, RUNTIME_TEXT_BYTES);

    /* If it is still a string afterwards, it was not moved in between. */
    return len >= 0 && v8_string_units(heap, string, 0, (uint32_t)len, units) &&
           v8_type(heap, string) < heap->facts->first_nonstring_type &&
           target_text(&copy, 0, (size_t)len, sizeof(*units), out, RUNTIME_TEXT_BYTES);
}

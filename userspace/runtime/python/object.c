#include "runtime/python/object.h"

#include <string.h>
#include <sys/param.h>

#define BYTES_MAX_LEN (256 * KIB)
#define STRING_MAX_CHARACTERS (64 * KIB)

/* Set in a heap address, and in no reference count: the flags of 3.14 lie above. */
#define ADDRESS_BITS 0xffff00000000

/* The lowest bits of `ob_ref_shared` are its state. */
#define SHARED_COUNT_SHIFT 2

uint64_t python_member(const struct python_object *object, size_t offset, size_t size)
{
    struct cursor cursor = cursor_over((struct span){object->bytes, object->len});
    uint64_t value = 0;

    cursor_seek(&cursor, offset);
    cursor_read(&cursor, &value, size);
    return value;
}

/* A freed object keeps its members, but the allocator puts a link in its first word. With the GIL
 * that was its count. Without, it has a count for its own thread and one for all others, and both
 * stay at zero. */
static bool is_alive(const struct python_release *release, const struct python_object *object)
{
    const struct python_offsets *at = &release->offsets;
    uint64_t count = python_member(object, 0, 8);

    if (!release->is_free_threaded)
        return count && !(count & ADDRESS_BITS);
    return python_member(object, at->object_local_count, 4) ||
           python_member(object, at->object_shared_count, 8) >> SHARED_COUNT_SHIFT;
}

/* A type is known by its name, because a program that embeds CPython may have relocated it. */
static bool is_type(const struct python_reader *reader, uint64_t address, enum python_type type)
{
    static const char names[PYTHON_TYPE_COUNT][8] = {
        [PYTHON_TYPE_CODE] = "code", [PYTHON_TYPE_STRING] = "str", [PYTHON_TYPE_BYTES] = "bytes"};
    size_t name_bytes = strlen(names[type]) + 1;
    char name[sizeof(*names)];

    if (address && address == reader->types->addresses[type])
        return true;

    uint64_t text = target_u64(reader->memory, address + reader->release->offsets.type_name);

    if (!target_read(reader->memory, text, name, name_bytes) ||
        memcmp(name, names[type], name_bytes) != 0)
        return false;
    reader->types->addresses[type] = address;
    return true;
}

bool python_read_object(const struct python_reader *reader, uint64_t address, size_t len,
                        enum python_type type, struct python_object *out)
{
    out->len = len;
    return len <= sizeof(out->bytes) && target_read(reader->memory, address, out->bytes, len) &&
           is_alive(reader->release, out) &&
           is_type(reader, python_member(out, reader->release->offsets.object_type, 8), type);
}

_Static_assert(PYTHON_PRINT_CHARACTERS >= RUNTIME_TEXT_BYTES, "a print covers all that is shown");

/* As the walker's python_print_text does. */
static uint64_t print_text(struct target_memory *memory, uint64_t text, uint64_t len, size_t width)
{
    uint64_t words[PYTHON_PRINT_MAX_BYTES / sizeof(uint64_t)] = {0};
    size_t bytes = python_print_bytes(len, width);
    uint64_t print = len;

    if (bytes && target_read(memory, text, words, bytes)) {
        for (size_t i = 0; i * sizeof(*words) < bytes; i++)
            print = python_print_word(print, words[i]);
    }
    return print;
}

bool python_read_string(const struct python_reader *reader, uint64_t address,
                        char out[RUNTIME_TEXT_BYTES], uint64_t *print)
{
    const struct python_release *release = reader->release;
    const struct python_offsets *at = &release->offsets;
    struct python_object string;

    if (!python_read_object(reader, address, at->string_ascii_data, PYTHON_TYPE_STRING, &string))
        return false;

    uint64_t len = python_member(&string, at->string_len, 8);
    uint64_t state = python_member(&string, at->string_state, 2);
    size_t width = state >> (release->string_kind_bit & 15) & 7;
    bool is_compact = state >> (release->string_compact_bit & 15) & 1;
    bool is_ascii = state >> (release->string_ascii_bit & 15) & 1;
    uint64_t text = address + (is_ascii ? at->string_ascii_data : at->string_wide_data);

    if (!is_compact || len > STRING_MAX_CHARACTERS || (width != 1 && width != 2 && width != 4))
        return false;
    if (print) {
        *print = python_member(&string, at->string_hash, 8);
        if (*print == PYTHON_NO_HASH)
            *print = print_text(reader->memory, text, len, width);
    }
    return target_text(reader->memory, text, len, width, out, RUNTIME_TEXT_BYTES) &&
           /* Nothing states where these flags are, so the text has to bear them out. */
           (!is_ascii || (width == 1 && strlen(out) == MIN(len, RUNTIME_TEXT_BYTES - 1)));
}

bool python_read_bytes(const struct python_reader *reader, uint64_t address, struct bytes *out)
{
    const struct python_offsets *at = &reader->release->offsets;
    struct python_object head;

    if (!python_read_object(reader, address, at->bytes_data, PYTHON_TYPE_BYTES, &head))
        return false;

    uint64_t len = python_member(&head, at->bytes_len, 8);

    if (len > BYTES_MAX_LEN)
        return false;
    VEC_RESERVE(out, len + 1);
    out->len = len;
    return target_read(reader->memory, address + at->bytes_data, out->items, len);
}

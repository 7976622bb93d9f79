#include "runtime/python/code.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/python/build.h"
#include "runtime/python/lines.h"

#define OBJECT_HEAD_BYTES 192
#define LINE_TABLE_MAX_BYTES (256 * KIB)
#define STRING_MAX_CHARACTERS (64 * KIB)

/* Set in a heap address, and in no reference count: the flags of 3.14 lie above. */
#define ADDRESS_BITS 0xffff00000000

struct reader {
    const struct runtime_target *target;
    struct python_types *types;
};

/* The start of an object, taken in one read. */
struct object {
    uint8_t bytes[OBJECT_HEAD_BYTES];
    size_t len;
};

static uint64_t member(const struct object *object, size_t offset, size_t size)
{
    struct cursor cursor = cursor_over((struct span){object->bytes, object->len});
    uint64_t value = 0;

    cursor_seek(&cursor, offset);
    cursor_read(&cursor, &value, size);
    return value;
}

/* A freed object keeps its other members, but the allocator puts a link in place of its count. */
static bool is_reference_count(uint64_t word)
{
    return word && !(word & ADDRESS_BITS);
}

/* A type is known by its name, because a program that embeds CPython may have relocated it. */
static bool is_type(const struct reader *reader, uint64_t address, enum python_type type)
{
    static const char names[PYTHON_TYPE_COUNT][8] = {
        [PYTHON_TYPE_CODE] = "code", [PYTHON_TYPE_STRING] = "str", [PYTHON_TYPE_BYTES] = "bytes"};
    const struct python_offsets *at = &python_build_of(reader->target)->release.offsets;
    struct target_memory *memory = reader->target->memory;
    size_t name_bytes = strlen(names[type]) + 1;
    char name[sizeof(*names)];

    if (address && address == reader->types->addresses[type])
        return true;
    if (!target_read(memory, target_u64(memory, address + at->type_name), name, name_bytes) ||
        memcmp(name, names[type], name_bytes) != 0)
        return false;
    reader->types->addresses[type] = address;
    return true;
}

static bool read_object(const struct reader *reader, uint64_t address, size_t len,
                        enum python_type type, struct object *out)
{
    const struct runtime_target *target = reader->target;
    const struct python_offsets *at = &python_build_of(target)->release.offsets;

    out->len = len;
    return len <= sizeof(out->bytes) && target_read(target->memory, address, out->bytes, len) &&
           is_reference_count(member(out, 0, 8)) &&
           is_type(reader, member(out, at->object_type, 8), type);
}

_Static_assert(PYTHON_PRINT_CHARACTERS >= RUNTIME_TEXT_BYTES, "a print covers all that is shown");

/* As the walker's python_print_string does where there is no hash. */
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

static bool read_string(const struct reader *reader, uint64_t address, char out[RUNTIME_TEXT_BYTES],
                        uint64_t *print)
{
    const struct runtime_target *target = reader->target;
    const struct python_release *release = &python_build_of(target)->release;
    const struct python_offsets *at = &release->offsets;
    struct object string;

    if (!read_object(reader, address, at->string_ascii_data, PYTHON_TYPE_STRING, &string))
        return false;

    uint64_t len = member(&string, at->string_len, 8);
    uint64_t state = member(&string, at->string_state, 1);
    size_t width = state >> (release->string_kind_bit & 7) & 7;
    bool is_compact = state >> (release->string_compact_bit & 7) & 1;
    bool is_ascii = state >> (release->string_ascii_bit & 7) & 1;
    uint64_t text = address + (is_ascii ? at->string_ascii_data : at->string_wide_data);

    if (!is_compact || len > STRING_MAX_CHARACTERS || (width != 1 && width != 2 && width != 4))
        return false;
    *print = member(&string, at->string_hash, 8);
    if (*print == PYTHON_NO_HASH && !at->code_version)
        *print = print_text(target->memory, text, len, width);
    return target_text(target->memory, text, len, width, out, RUNTIME_TEXT_BYTES) &&
           /* Nothing states where these flags are, so the text has to bear them out. */
           (!is_ascii || (width == 1 && strlen(out) == MIN(len, RUNTIME_TEXT_BYTES - 1)));
}

static uint32_t find_line(const struct reader *reader, const struct python_code_identity *code,
                          uint64_t instruction)
{
    const struct runtime_target *target = reader->target;
    const struct python_release *release = &python_build_of(target)->release;
    struct object table;

    /* It has yet to run its first instruction. */
    if (instruction >= (uint64_t)-2)
        return code->first_line;
    if (!read_object(reader, code->lines, release->offsets.bytes_data, PYTHON_TYPE_BYTES, &table))
        return 0;

    uint64_t len = member(&table, release->offsets.bytes_len, 8);

    if (len > LINE_TABLE_MAX_BYTES)
        return 0;

    AUTO_FREE uint8_t *bytes = xreallocarray(NULL, len + 1, 1);

    if (len && !target_read(target->memory, code->lines + release->offsets.bytes_data, bytes, len))
        return 0;
    /* 3.10 alone counts in instructions. */
    return python_line_at(release->minor, (struct span){bytes, len}, code->first_line,
                          release->minor == 10 ? 2 * instruction : instruction);
}

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    const struct python_offsets *at = &python_build_of(target)->release.offsets;
    struct runtime_line *line = &out->lines[0];
    const struct reader *reader = &(struct reader){target, state};
    struct object object;
    uint64_t name_print;
    uint64_t file_print;

    if (frame->kind != PYTHON_KIND_CODE ||
        !read_object(reader, frame->object, (at->code_first_line & ~7U) + PYTHON_CODE_BYTES,
                     PYTHON_TYPE_CODE, &object))
        return false;

    struct python_code_identity code = {
        .file = member(&object, at->code_file, 8),
        .name = member(&object, at->code_name, 8),
        .lines = member(&object, at->code_lines, 8),
        .first_line = (uint32_t)member(&object, at->code_first_line, 4),
    };

    if (!read_string(reader, code.name, line->function, &name_print) || !*line->function ||
        !read_string(reader, code.file, line->file, &file_print))
        return false;
    code.version = at->code_version ? member(&object, at->code_version, 4)
                                    : python_code_texts(name_print, file_print);
    if (python_code_check(&code) != frame->check)
        return false;
    line->start_line = code.first_line;
    line->line = find_line(reader, &code, frame->detail);
    out->is_compiled = false;
    out->count = 1;

    /* The process has run on meanwhile. */
    return is_reference_count(target_u64(target->memory, frame->object));
}

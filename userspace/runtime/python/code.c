#include "runtime/python/code.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/python/lines.h"

#define INSTRUCTION_BYTES 2
#define MAX_COPIES 4096

/* From 3.14, each thread of a free-threaded build runs a copy of the bytecode of its own. The
 * walker measures from the original, which spares it two reads a frame. This gives the offset in
 * the copy that holds the instruction, or returns false. */
static bool find_in_copies(const struct python_reader *reader, uint64_t address,
                           const struct python_object *code, uint64_t *instruction)
{
    const struct python_offsets *at = &reader->release->offsets;
    uint64_t original = address + at->code_instructions;

    /* Its length is where that of any object with items is. */
    uint64_t bytes = python_member(code, at->bytes_len, 8) * INSTRUCTION_BYTES;

    if (*instruction < bytes)
        return true;

    uint64_t array = target_u64(reader->memory, address + at->code_copies);
    uint64_t count = target_u64(reader->memory, array);

    count = MIN(count, MAX_COPIES);

    AUTO_FREE uint64_t *copies = xcalloc(count + 1, sizeof(*copies));

    if (!target_read(reader->memory, array + sizeof(count), copies, count * sizeof(*copies)) ||
        copies[0] != original)
        return false;
    for (size_t i = 1; i < count; i++) {
        if (copies[i] && original + *instruction - copies[i] < bytes) {
            *instruction += original - copies[i];
            return true;
        }
    }
    return false;
}

static uint32_t find_line(const struct python_reader *reader,
                          const struct python_code_identity *code, uint64_t instruction)
{
    unsigned minor = reader->release->minor;
    AUTO_BYTES struct bytes table = {0};

    /* It has yet to run its first instruction. */
    if (instruction >= (uint64_t)-INSTRUCTION_BYTES)
        return code->first_line;
    if (!python_read_bytes(reader, code->lines, &table))
        return 0;
    /* 3.10 alone counts in instructions. */
    return python_line_at(minor, (struct span){table.items, table.len}, code->first_line,
                          minor == 10 ? INSTRUCTION_BYTES * instruction : instruction);
}

/* Before 3.12 it leaves the version 0. */
static bool read_code(const struct python_reader *reader, uint64_t address,
                      struct python_object *object, struct python_code_identity *out)
{
    const struct python_offsets *at = &reader->release->offsets;

    if (!python_read_object(reader, address, (at->code_first_line & ~7U) + PYTHON_CODE_BYTES,
                            PYTHON_TYPE_CODE, object))
        return false;
    *out = (struct python_code_identity){
        .file = python_member(object, at->code_file, 8),
        .name = python_member(object, at->code_name, 8),
        .lines = python_member(object, at->code_lines, 8),
        .first_line = (uint32_t)python_member(object, at->code_first_line, 4),
        .version = at->code_version ? python_member(object, at->code_version, 4) : 0,
    };
    return true;
}

/* Fills in the function's name and file, if the code is still what the walker saw. */
static bool read_texts(const struct python_reader *reader, struct python_code_identity code,
                       const struct python_statics *statics, uint32_t check,
                       struct runtime_line *out)
{
    bool has_version = reader->release->offsets.code_version;
    uint64_t name_print = 0;
    uint64_t file_print = 0;

    if (!python_read_string(reader, code.name, out->function, has_version ? NULL : &name_print) ||
        !python_read_string(reader, code.file, out->file, has_version ? NULL : &file_print))
        return false;
    if (!has_version)
        code.version = python_code_texts(python_is_static(statics, code.name) ? 0 : name_print,
                                         python_is_static(statics, code.file) ? 0 : file_print);
    return *out->function && python_code_check(&code) == check;
}

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct python_process *process = state;
    const struct python_release *release = &python_build_of(target)->release;
    const struct python_reader *reader =
        &(struct python_reader){target->memory, release, &process->types};
    struct python_statics statics = python_statics_of(python_build_of(target), target->load_bias);
    struct runtime_line *line = &out->lines[0];
    uint64_t instruction = frame->detail;
    bool has_instruction = true;
    struct python_object object;
    struct python_code_identity code;
    struct python_code_identity again;

    if (frame->kind != PYTHON_KIND_CODE || !read_code(reader, frame->object, &object, &code) ||
        !read_texts(reader, code, &statics, frame->check, line))
        return false;
    if (release->offsets.frame_globals) {
        has_instruction = python_detail_instruction(frame->detail, &instruction);
        python_qualify(&process->qualnames, reader, frame, python_detail_globals(frame->detail),
                       line);
    } else if (release->offsets.code_copies) {
        has_instruction = find_in_copies(reader, frame->object, &object, &instruction);
    }
    line->start_line = code.first_line;
    line->line = has_instruction ? find_line(reader, &code, instruction) : 0;
    out->is_compiled = false;
    out->count = 1;

    /* The process has run on meanwhile. */
    return read_code(reader, frame->object, &object, &again) &&
           python_code_check(&again) == python_code_check(&code);
}

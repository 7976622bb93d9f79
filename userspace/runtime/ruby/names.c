#include "runtime/ruby/names.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/ruby/garbage.h"
#include "runtime/ruby/layout.h"
#include "runtime/ruby/lines.h"

#define COLLECTOR_NAME "(garbage collection)"

enum definition_type {
    DEFINED_BY_ISEQ = 0,
    DEFINED_IN_C = 1,
    DEFINED_BY_BLOCK = 4,
    DEFINITION_TYPE_MASK = 0xf,
};

struct method {
    struct ruby_method entry;
    struct ruby_definition definition;
    enum definition_type type;
};

struct code {
    uint64_t address; /* of the body */
    struct ruby_body body;
};

struct reader {
    const struct ruby_objects *objects;
    struct target_memory *memory;
    const struct runtime_frame *frame;
    struct runtime_line *out;
};

static bool read_method(struct target_memory *memory, uint64_t address, struct method *out)
{
    if (!address || !target_read(memory, address, &out->entry, sizeof(out->entry)) ||
        (out->entry.flags & RUBY_MEMO_MASK) != RUBY_MEMO_METHOD ||
        !target_read(memory, out->entry.definition, &out->definition, sizeof(out->definition)))
        return false;
    out->type = out->definition.flags & DEFINITION_TYPE_MASK;
    return true;
}

static uint64_t mark_of(const struct method *method)
{
    return ruby_method_mark(&method->entry, method->definition.serial);
}

static bool read_code(struct target_memory *memory, uint64_t address, struct code *out)
{
    struct ruby_iseq iseq;

    if (!address || !target_read(memory, address, &iseq, sizeof(iseq)) ||
        (iseq.flags & RUBY_MEMO_MASK) != RUBY_MEMO_ISEQ)
        return false;
    out->address = iseq.body;
    return target_read(memory, iseq.body, &out->body, sizeof(out->body));
}

static void append(char text[RUNTIME_TEXT_BYTES], const char *more, size_t len)
{
    size_t used = strlen(text);

    len = MIN(len, RUNTIME_TEXT_BYTES - 1 - used);
    memcpy(text + used, more, len);
    text[used + len] = '\0';
}

static bool append_method(const struct reader *reader, const struct method *method,
                          const char *name)
{
    char prefix[RUNTIME_TEXT_BYTES];

    if (!ruby_method_prefix(reader->objects, reader->memory, method->entry.owner, prefix))
        return false;
    append(reader->out->function, prefix, strlen(prefix));
    append(reader->out->function, name, strlen(name));
    return *name;
}

static bool name_by_id(const struct reader *reader, const struct method *method)
{
    char name[RUNTIME_TEXT_BYTES];

    return ruby_id_name(reader->objects, reader->memory, method->definition.id, name) &&
           append_method(reader, method, name);
}

/* `next` is the index of the word that the pc points to, which is past the instruction that runs.
 */
static uint32_t find_line(const struct reader *reader, const struct code *code, uint64_t next)
{
    const struct ruby_release *release = reader->objects->release;
    uint64_t table = code->address + release->body_lines;

    if (next > code->body.code_words || !code->body.code_words)
        return 0;

    uint32_t line = ruby_line_at(reader->memory, table, next ? next - 1 : 0);
    bool may_run_next = release->advances_pc_later && next < code->body.code_words &&
                        (reader->frame->kind & RUBY_KIND_IS_RUNNING);

    return may_run_next && ruby_line_at(reader->memory, table, next) != line ? 0 : line;
}

static bool locate(const struct reader *reader, const struct code *code, uint64_t next)
{
    const struct ruby_body *body = &code->body;
    uint32_t first_line =
        (uint32_t)(body->first_line >> (reader->objects->release->has_small_slots ? 1 : 0));

    reader->out->start_line = first_line <= INT32_MAX ? first_line : 0;
    reader->out->line = find_line(reader, code, next);
    return ruby_iseq_text(reader->objects, reader->memory, body->path, reader->out->file);
}

static bool name_method(const struct reader *reader, const struct method *method)
{
    char label[RUNTIME_TEXT_BYTES];
    struct code code;

    return method->type == DEFINED_BY_ISEQ &&
           read_code(reader->memory, method->definition.code, &code) &&
           ruby_iseq_text(reader->objects, reader->memory, code.body.label, label) &&
           append_method(reader, method, label) &&
           locate(reader, &code, (reader->frame->detail - code.body.code) / sizeof(uint64_t));
}

/* The label of a block ends in that of its method, which gets its class if `method` is that one. */
static bool name_by_label(const struct reader *reader, const struct code *code,
                          const struct method *method)
{
    uint64_t enclosing =
        target_u64(reader->memory, code->address + reader->objects->release->body_method);
    char label[RUNTIME_TEXT_BYTES];
    char name[RUNTIME_TEXT_BYTES];
    struct code outer;

    if (!ruby_iseq_text(reader->objects, reader->memory, code->body.label, label))
        return false;

    size_t len = strlen(label);

    if (method && method->type == DEFINED_BY_ISEQ && method->definition.code == enclosing &&
        read_code(reader->memory, enclosing, &outer) &&
        ruby_iseq_text(reader->objects, reader->memory, outer.body.label, name) &&
        strlen(name) <= len && !strcmp(label + len - strlen(name), name)) {
        append(reader->out->function, label, len - strlen(name));
        return append_method(reader, method, name);
    }
    append(reader->out->function, label, len);
    return len;
}

/* `method` is read only where the frame has one. */
static bool code_is_as_sampled(const struct reader *reader, struct code *code,
                               struct method *method)
{
    uint64_t entry = reader->frame->detail & RUBY_METHOD_MASK;

    if ((entry && !read_method(reader->memory, entry, method)) ||
        !read_code(reader->memory, reader->frame->object, code))
        return false;

    uint64_t mark = ruby_body_mark(entry ? mark_of(method) : 0, &code->body);

    if (reader->frame->kind & RUBY_KIND_HAS_TEXT_MARK) {
        mark =
            ruby_mix(mark, ruby_iseq_text_mark(reader->objects, reader->memory, code->body.label));
        mark =
            ruby_mix(mark, ruby_iseq_text_mark(reader->objects, reader->memory, code->body.path));
    }
    return (uint32_t)mark == reader->frame->check;
}

static bool name_code(const struct reader *reader, const struct code *code,
                      const struct method *method)
{
    const struct runtime_frame *frame = reader->frame;
    bool has_method = frame->detail & RUBY_METHOD_MASK;
    bool is_method = has_method && method->type == DEFINED_BY_BLOCK &&
                     (frame->kind & RUBY_KIND_IS_DEFINED_METHOD);

    return (is_method ? name_by_id(reader, method)
                      : name_by_label(reader, code, has_method ? method : NULL)) &&
           locate(reader, code, (frame->detail >> RUBY_METHOD_BITS) - 1);
}

static bool is_as_sampled(const struct reader *reader, struct method *method)
{
    return read_method(reader->memory, reader->frame->object, method) &&
           (uint32_t)mark_of(method) == reader->frame->check;
}

/* A living method entry or iseq keeps alive all that its name was read from. */
static bool is_alive(const struct reader *reader, uint64_t object)
{
    return !object || !ruby_is_garbage(reader->objects->release, reader->memory, object);
}

/* The process runs on, so the frame's objects are looked at again when their names are read.
 * Garbage stays so until it is freed, which is why that is asked first. */
bool ruby_name_frame(const struct ruby_objects *objects, struct target_memory *memory,
                     const struct runtime_frame *frame, struct runtime_line *out,
                     uint64_t *function)
{
    struct reader reader = {objects, memory, frame, out};
    struct method method = {0};
    struct code code;

    *function = 0;
    out->function[0] = '\0';
    switch (frame->kind & RUBY_KIND_MASK) {
    case RUBY_KIND_METHOD:
        return is_as_sampled(&reader, &method) && name_method(&reader, &method) &&
               is_alive(&reader, frame->object) && is_as_sampled(&reader, &method);
    case RUBY_KIND_C_METHOD:
        if (!is_as_sampled(&reader, &method) || method.type != DEFINED_IN_C)
            return false;
        *function = method.definition.code;
        return name_by_id(&reader, &method) && is_alive(&reader, frame->object) &&
               is_as_sampled(&reader, &method);
    case RUBY_KIND_CODE:
        return code_is_as_sampled(&reader, &code, &method) && name_code(&reader, &code, &method) &&
               is_alive(&reader, frame->object) &&
               is_alive(&reader, frame->detail & RUBY_METHOD_MASK) &&
               code_is_as_sampled(&reader, &code, &method);
    case RUBY_KIND_COLLECTOR:
        append(out->function, COLLECTOR_NAME, strlen(COLLECTOR_NAME));
        return true;
    default:
        return false;
    }
}

bool ruby_is_top_iseq(const struct ruby_objects *objects, struct target_memory *memory,
                      uint64_t iseq)
{
    struct runtime_line line;
    struct reader reader = {objects, memory, &(struct runtime_frame){0}, &line};
    struct code code;

    return read_code(memory, iseq, &code) &&
           target_u64(memory, code.address + objects->release->body_method) == iseq &&
           ruby_iseq_text(objects, memory, code.body.label, line.function) &&
           locate(&reader, &code, UINT64_MAX);
}

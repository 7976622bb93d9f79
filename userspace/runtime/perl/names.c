#include "runtime/perl/names.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define ANONYMOUS "__ANON__"
#define KEY_MAX_BYTES 65536
#define OPS_MAX_FOLLOWED 4096

struct statement {
    char file[RUNTIME_TEXT_BYTES];
    uint32_t line;
    uint32_t sequence;
};

/* The body of a value of that type, or 0. */
static uint64_t read_body(struct target_memory *memory, uint64_t address, uint8_t type,
                          struct perl_value *head)
{
    return target_read(memory, address, head, sizeof(*head)) && head->references &&
                   (uint8_t)head->flags == type
               ? head->body
               : 0;
}

/* Its text is followed by a NUL and by its flags. */
static bool read_key(struct target_memory *memory, uint64_t key, char out[RUNTIME_TEXT_BYTES])
{
    uint32_t len = target_u32(memory, key + PERL_KEY_LEN);
    uint64_t text = key + PERL_KEY_TEXT;
    uint8_t end[2];

    if (!len || len > KEY_MAX_BYTES || !target_read(memory, text + len, end, sizeof(end)) || *end)
        return false;
    return end[1] & PERL_KEY_IS_UTF8 ? target_string(memory, text, out, RUNTIME_TEXT_BYTES)
                                     : target_text(memory, text, len, 1, out, RUNTIME_TEXT_BYTES);
}

static bool read_stash_name(const struct runtime_target *target, uint64_t stash,
                            char out[RUNTIME_TEXT_BYTES])
{
    const struct perl_release *release = &perl_build_of(target)->release;
    struct target_memory *memory = target->memory;
    struct perl_value head;
    uint64_t body = read_body(memory, stash, PERL_TYPE_HASH, &head);

    if (!body || !(head.flags & PERL_HASH_HAS_NAME))
        return false;

    uint64_t extras =
        release->stash_in_body
            ? body + release->stash_in_body
            : head.array + (target_u64(memory, body + PERL_HASH_MAX) + 1) * sizeof(uint64_t);
    uint64_t key = target_u64(memory, extras);

    /* A stash with aliases has an array of names, and the first is its own. */
    if (target_u32(memory, extras + release->stash_name_count))
        key = target_u64(memory, key);
    return read_key(memory, key, out);
}

/* It takes the hash and the text in one read, since the key may be freed between two. */
static bool has_tag(struct target_memory *memory, uint64_t stash, uint64_t key, const char *name,
                    uint64_t tag)
{
    char copy[PERL_KEY_TEXT + RUNTIME_TEXT_BYTES];
    size_t bytes = strlen(name) + 1;
    uint32_t hash;

    if (!target_read(memory, key, copy, PERL_KEY_TEXT + bytes))
        return false;
    memcpy(&hash, copy + PERL_KEY_HASH, sizeof(hash));
    return tag == PERL_NAME_TAG(stash, hash) && !memcmp(copy + PERL_KEY_TEXT, name, bytes);
}

/* `stash` is 0 for a lexical sub, and `tag` for a name that needs no check. */
static bool read_full_name(const struct runtime_target *target, uint64_t stash, uint64_t key,
                           uint64_t tag, char out[RUNTIME_TEXT_BYTES])
{
    char package[RUNTIME_TEXT_BYTES] = "";
    char name[RUNTIME_TEXT_BYTES];

    return read_key(target->memory, key, name) &&
           (!tag || has_tag(target->memory, stash, key, name, tag)) &&
           (!stash || read_stash_name(target, stash, package)) &&
           snprintf(out, RUNTIME_TEXT_BYTES, "%s%s%s", package, stash ? "::" : "", name) > 0;
}

bool perl_glob_name(const struct runtime_target *target, uint64_t glob,
                    char out[RUNTIME_TEXT_BYTES])
{
    struct perl_value head;
    uint64_t tag = glob >> PERL_TAG_SHIFT;
    uint64_t body =
        read_body(target->memory, glob - (tag << PERL_TAG_SHIFT), PERL_TYPE_GLOB, &head);

    return body && read_full_name(target, target_u64(target->memory, body + PERL_GLOB_STASH),
                                  target_u64(target->memory, body + PERL_GLOB_NAME), tag, out);
}

/* An op that is no COP is shorter, and may end its page. */
static bool read_op(struct target_memory *memory, uint64_t address, struct perl_op *out)
{
    *out = (struct perl_op){0};
    return target_read(memory, address, out, sizeof(*out)) ||
           target_read(memory, address, out, offsetof(struct perl_op, file));
}

static bool is_statement(const struct perl_process *process, const struct perl_op *op)
{
    return ((op->type & PERL_OP_TYPE_BITS) ?: op->former_type) - process->statement_op <= 1;
}

/* Each eval of a string has a number, as in "(eval 12)", which would make each a file of its own.
 */
static bool read_statement(const struct perl_process *process, struct target_memory *memory,
                           uint64_t address, struct statement *out)
{
    struct perl_op op, after;

    if (!address || !read_op(memory, address, &op) || !is_statement(process, &op) ||
        !target_string(memory, op.file, out->file, sizeof(out->file)))
        return false;
    /* The process runs on, and frees the file's name with the op. */
    if (!read_op(memory, address, &after) || !is_statement(process, &after) ||
        after.file != op.file || after.sequence != op.sequence)
        return false;
    if (text_starts_with(out->file, "(eval "))
        memcpy(out->file, "(eval)", sizeof("(eval)"));
    out->line = op.line;
    out->sequence = op.sequence;
    return true;
}

static uint64_t find_root(struct target_memory *memory, uint64_t op)
{
    for (size_t step = 0; step < OPS_MAX_FOLLOWED; step++) {
        uint64_t next;

        if (!target_read(memory, op + offsetof(struct perl_op, sibling_or_parent), &next,
                         sizeof(next)))
            break;
        if (!next)
            return op;
        op = next;
    }
    return 0;
}

static bool read_first_statement(const struct perl_process *process, struct target_memory *memory,
                                 uint64_t root, struct statement *out)
{
    struct perl_op op;

    for (size_t step = 0; step < OPS_MAX_FOLLOWED && read_op(memory, root, &op); step++) {
        if (is_statement(process, &op))
            return read_statement(process, memory, root, out);
        if (!(op.flags & PERL_OP_HAS_CHILDREN))
            break;
        root = op.first;
    }
    return false;
}

static void set_file(struct runtime_line *line, const struct statement *statement)
{
    memcpy(line->file, statement->file, sizeof(line->file));
}

/* Also tells the anonymous subs of one package apart, as Perl's debugger does. */
static void set_start(struct runtime_line *line, const struct statement *first)
{
    size_t len = strlen(line->function);

    set_file(line, first);
    line->start_line = first->line;
    if (len >= strlen(ANONYMOUS) && !strcmp(line->function + len - strlen(ANONYMOUS), ANONYMOUS))
        snprintf(line->function + len, sizeof(line->function) - len, "[%.255s:%u]",
                 basename(first->file), first->line);
}

static bool read_sampled_sub(struct target_memory *memory, const struct runtime_frame *frame,
                             struct perl_sub *out)
{
    struct perl_value head;

    return target_read(memory, read_body(memory, frame->object, PERL_TYPE_SUB, &head), out,
                       sizeof(*out)) &&
           out->sequence == frame->check;
}

static bool read_sampled_statement(const struct perl_process *process, struct target_memory *memory,
                                   const struct runtime_frame *frame, struct statement *out)
{
    return read_statement(process, memory, frame->detail, out) && out->sequence == frame->check;
}

/* Until the sub is undefined or defined anew, its ops stay. */
static bool name_sub(const struct perl_process *process, const struct runtime_target *target,
                     const struct runtime_frame *frame, struct runtime_line *out)
{
    struct target_memory *memory = target->memory;
    struct perl_sub sub, after;
    struct statement first, running;

    if (!read_sampled_sub(memory, frame, &sub))
        return false;
    if (sub.flags & PERL_CV_NAMED
            ? !read_full_name(target, sub.flags & PERL_CV_LEXICAL ? 0 : sub.stash, sub.glob, 0,
                              out->function)
            : !perl_glob_name(target, sub.glob, out->function))
        return false;

    bool has_first = read_first_statement(process, memory, sub.root, &first);
    bool has_running = sub.root && read_statement(process, memory, frame->detail, &running);

    if (!read_sampled_sub(memory, frame, &after))
        return false;
    if (has_first && after.root == sub.root)
        set_start(out, &first);
    if (has_running && after.root == sub.root) {
        set_file(out, &running);
        out->line = running.line;
    }
    return true;
}

bool perl_name_frame(void *state, const struct runtime_target *target,
                     const struct runtime_frame *frame, struct runtime_names *out)
{
    const struct perl_process *process = state;
    struct runtime_line *line = out->lines;
    struct statement running, first, after;

    out->count = 1;
    if (frame->kind == PERL_KIND_SUB)
        return name_sub(process, target, frame, line);

    /* The ops of an eval, of a file and of a BEGIN block are freed as soon as they have run. */
    bool has_statement = read_sampled_statement(process, target->memory, frame, &running);

    if (frame->kind == PERL_KIND_GLOB) {
        if (!perl_glob_name(target, frame->object, line->function)) {
            if (!has_statement)
                return false;
            snprintf(line->function, sizeof(line->function), ANONYMOUS);
        }
        if (has_statement &&
            read_first_statement(process, target->memory, find_root(target->memory, frame->detail),
                                 &first) &&
            read_sampled_statement(process, target->memory, frame, &after))
            set_start(line, &first);
    } else if (frame->kind == PERL_KIND_EVAL && (!has_statement || *running.file == '(')) {
        snprintf(line->function, sizeof(line->function), "(eval)");
    } else if (has_statement) {
        snprintf(line->function, sizeof(line->function), "{file:%.255s}", basename(running.file));
    } else {
        return false;
    }
    if (has_statement) {
        set_file(line, &running);
        line->line = running.line;
    }
    return true;
}

#include "runtime/php/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/u64_map.h"

/* An anonymous class's name holds a path. */
#define STRING_MAX_BYTES (5 * KIB)

/* A server has many workers, and this is for each. */
#define KEPT_MAX_BYTES (128 * KIB)

struct kept_name {
    uint32_t start_line;
    uint32_t last_line;
    char function[]; /* and then the file */
};

struct php_names {
    struct u64_map by_mark; /* of struct kept_name */
    size_t kept_bytes;
};

struct text {
    uint64_t mark;
    char bytes[STRING_MAX_BYTES + PHP_CHUNK_BYTES];
};

/* The engine's: DJB's hash, with the top bit set. The bytes from `first_signed` on have a sign. */
static uint64_t engine_hash(const char *bytes, size_t len, size_t first_signed)
{
    uint64_t hash = 5381;

    for (size_t i = 0; i < len; i++)
        hash = hash * 33 +
               (i < first_signed ? (uint8_t)bytes[i] : (uint64_t)(int64_t)(int8_t)bytes[i]);
    return hash | 1ULL << 63;
}

/* Whether a char has a sign depends on the build. On arm64 the engine takes whole words without
 * one, so with -fsigned-char, which is Debian's choice, only the last few bytes have it. */
static bool has_hash(const char *bytes, size_t len, uint64_t hash)
{
    return hash == engine_hash(bytes, len, 0) || hash == engine_hash(bytes, len, len) ||
           hash == engine_hash(bytes, len, len - len % sizeof(uint64_t));
}

static uint64_t mix_chunk(uint64_t mark, const char *bytes, uint64_t len)
{
    uint64_t words[PHP_CHUNK_WORDS] = {0};

    memcpy(words, bytes, MIN(len, sizeof(words)));
    return php_mix_chunk(mark, words, len);
}

static bool read_text(struct target_memory *memory, uint64_t address, struct text *out)
{
    struct php_string string;

    if (!target_read(memory, address, &string, sizeof(string)) || string.len >= STRING_MAX_BYTES ||
        !target_read(memory, address + sizeof(string), out->bytes, string.len))
        return false;
    out->bytes[string.len] = '\0';
    out->mark = string.hash;
    if (string.hash)
        return has_hash(out->bytes, string.len, string.hash);
    out->mark = mix_chunk(string.len, out->bytes, string.len);
    if (string.len > PHP_CHUNK_BYTES)
        out->mark =
            mix_chunk(out->mark, out->bytes + string.len - PHP_CHUNK_BYTES, PHP_CHUNK_BYTES);
    return true;
}

/* The engine's own name for a closure differs by version, and before 8.4 is the same for all. */
static char *function_name(const char *name, const char *scope, const char *file, uint32_t line)
{
    if (!*name)
        return xasprintf("{file:%s}", basename(file));
    if (!strstr(name, "{closure"))
        return xasprintf("%s%s%s", scope, *scope ? "::" : "", name);
    if (*scope)
        return xasprintf("%s::{closure:%u}", scope, line);
    return xasprintf("{closure:%s:%u}", basename(file), line);
}

static bool read_name(const struct php_layout *layout, struct target_memory *memory,
                      const struct runtime_frame *frame, struct runtime_line *out,
                      uint32_t *last_line)
{
    struct php_function function;
    struct php_source source = {0};
    struct text name = {0};
    struct text scope = {0};
    struct text file = {0};

    if (!target_read(memory, frame->object, &function, sizeof(function)))
        return false;
    /* Freeing a file's code overwrites its type and leaves the rest, for the mark to judge. */
    if (function.type != PHP_INTERNAL_FUNCTION &&
        (!target_read(memory, frame->object + layout->function_source, &source, sizeof(source)) ||
         !read_text(memory, source.file, &file)))
        return false;
    if (function.name && !read_text(memory, function.name, &name))
        return false;
    if (function.name && function.scope &&
        !read_text(memory, target_u64(memory, function.scope + PHP_CLASS_NAME), &scope))
        return false;
    if (php_frame_mark(frame) !=
        php_function_mark(frame->kind & PHP_NAME_BY_ADDRESS ? function.name : name.mark,
                          frame->kind & PHP_SCOPE_BY_ADDRESS ? function.scope : scope.mark,
                          frame->kind & PHP_FILE_BY_ADDRESS ? source.file : file.mark,
                          source.first_line, source.last_line))
        return false;

    AUTO_FREE char *whole = function_name(name.bytes, scope.bytes, file.bytes, source.first_line);

    snprintf(out->function, sizeof(out->function), "%s", whole);
    snprintf(out->file, sizeof(out->file), "%.*s", (int)sizeof(out->file) - 1, file.bytes);
    out->start_line = source.first_line;
    *last_line = source.last_line;
    return true;
}

static void drop_all(struct php_names *names)
{
    U64_MAP_FOR_EACH(slot, &names->by_mark)
        free(slot->value);
    u64_map_free(&names->by_mark);
    *names = (struct php_names){0};
}

static void keep(struct php_names *names, uint64_t mark, const struct runtime_line *line,
                 uint32_t last_line)
{
    size_t function_bytes = strlen(line->function) + 1;
    size_t file_bytes = strlen(line->file) + 1;
    size_t size = sizeof(struct kept_name) + function_bytes + file_bytes;
    struct kept_name *kept = xcalloc(1, size);

    kept->start_line = line->start_line;
    kept->last_line = last_line;
    memcpy(kept->function, line->function, function_bytes);
    memcpy(kept->function + function_bytes, line->file, file_bytes);
    if (names->kept_bytes + size > KEPT_MAX_BYTES)
        drop_all(names);
    names->kept_bytes += size;
    u64_map_put(&names->by_mark, mark, kept);
}

bool php_names_find(struct php_names *names, const struct php_layout *layout,
                    struct target_memory *memory, const struct runtime_frame *frame,
                    struct runtime_line *out)
{
    uint64_t mark = php_frame_mark(frame);
    const struct kept_name *kept = frame->kind ? NULL : u64_map_get(&names->by_mark, mark);
    uint32_t line = php_frame_line(frame);
    uint32_t last_line;

    if (kept) {
        snprintf(out->function, sizeof(out->function), "%s", kept->function);
        snprintf(out->file, sizeof(out->file), "%s", kept->function + strlen(kept->function) + 1);
        out->start_line = kept->start_line;
        last_line = kept->last_line;
    } else {
        /* Even a frame with no mark is read: that maps its pages, for the next sample. */
        if (!read_name(layout, memory, frame, out, &last_line) || frame->kind & PHP_FUNCTION_UNREAD)
            return false;
        if (!frame->kind)
            keep(names, mark, out, last_line);
    }
    out->line = line >= out->start_line && line <= last_line ? line : 0;
    return true;
}

struct php_names *php_names_new(void)
{
    return xcalloc(1, sizeof(struct php_names));
}

void php_names_free(struct php_names *names)
{
    if (names)
        drop_all(names);
    free(names);
}

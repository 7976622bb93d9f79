#include "runtime/original_line.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "runtime/jit/jit_name.h"

#define GUESS_MARK " [guess]"

/* A name can have more before its identifier, as in "get size" and "Module._compile". */
static char *name_function(const struct source_table *table, const struct frame_line *line,
                           size_t len)
{
    size_t start = len;

    while (start && !strchr(" .", line->function[start - 1]))
        start--;

    struct span generated = {(const uint8_t *)line->function + start, len - start};
    const char *original = source_table_name(table, (uint32_t)line->start, generated);

    return xasprintf("%.*s%s", (int)(original ? start : len), line->function, original ?: "");
}

/* A table has no columns, but the top level has the name that it would have without a bundler. */
static char *name_anonymous(const struct runtime_line *line, bool is_top_level)
{
    AUTO_FREE char *entry =
        xasprintf("JS: %s:%u%s", line->file, line->start_line, is_top_level ? ":1" : "");
    struct jit_name name;

    jit_name_parse(entry, &name);

    char *function = TAKE(name.function);

    jit_name_free(&name);
    return function;
}

static bool line_of_method(const struct source_table *table, const struct frame_line *line,
                           struct runtime_line *out)
{
    struct source_table rows;
    const char *file = source_table_method(table, (uint32_t)line->start, &out->start_line, &rows);

    if (!file)
        return false;
    out->line = 0;

    const char *file_now =
        line->position < 0 ? NULL : source_table_place(&rows, (uint32_t)line->position, &out->line);

    /* A constructor has the initializers of all the files of a partial class. */
    if (file_now && file_now != file)
        out->start_line = 0;
    snprintf(out->file, sizeof(out->file), "%s", file_now ?: file);
    snprintf(out->function, sizeof(out->function), "%s", line->function);
    return true;
}

/* The frame's file, or NULL. Its line is 0 where it may be on several. */
static const char *place_now(const struct source_table *table, const struct frame_line *line,
                             uint32_t *out)
{
    uint32_t first = (uint32_t)line->position;
    uint32_t last = (uint32_t)line->last_position;

    if (line->position < 0)
        return NULL;

    const char *file = source_table_place(table, first, out);

    if (source_table_is_one_line(table, first, last))
        return file;

    const char *last_file = source_table_place(table, last, out);

    *out = 0;
    return last_file == file ? file : NULL;
}

static bool line_of_script(const struct source_table *table, const struct frame_line *line,
                           struct runtime_line *out)
{
    bool is_anonymous = text_starts_with(line->function, "(anonymous");
    bool is_top_level = is_anonymous && !line->start;
    const char *file_now = place_now(table, line, &out->line);
    const char *file = is_top_level
                           ? file_now
                           : source_table_place(table, (uint32_t)line->start, &out->start_line);

    if (!file)
        return false;
    /* A function has one file, and a bundler may have inlined code from another. */
    if (file_now != file)
        out->line = 0;
    if (is_top_level)
        out->start_line = 1;
    snprintf(out->file, sizeof(out->file), "%s", file);

    const char *mark = strstr(line->function, GUESS_MARK) ?: strchr(line->function, '\0');
    AUTO_FREE char *function = is_anonymous
                                   ? name_anonymous(out, is_top_level)
                                   : name_function(table, line, (size_t)(mark - line->function));

    snprintf(out->function, sizeof(out->function), "%.*s%s",
             (int)(sizeof(out->function) - sizeof(GUESS_MARK)), function, *mark ? GUESS_MARK : "");
    return true;
}

bool original_line(const struct source_table *table, bool is_assembly,
                   const struct frame_line *line, struct runtime_line *out)
{
    return is_assembly ? line_of_method(table, line, out) : line_of_script(table, line, out);
}

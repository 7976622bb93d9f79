#include "symbolize/source_map/table.h"

#include "base/cursor.h"

bool source_table_open(struct span block, struct source_table *out)
{
    struct cursor cursor = cursor_over(block);

    cursor_read(&cursor, &out->counts, sizeof(out->counts));
    out->rows = (const void *)cursor_span(&cursor, out->counts.row_count * sizeof(*out->rows)).data;
    out->renamings =
        (const void *)cursor_span(&cursor, out->counts.renaming_count * sizeof(*out->renamings))
            .data;
    out->methods =
        (const void *)cursor_span(&cursor, out->counts.method_count * sizeof(*out->methods)).data;
    out->text_bytes = cursor_left(&cursor);
    out->texts = (const char *)cursor_span(&cursor, out->text_bytes).data;
    return !cursor.failed && (!out->texts || !out->texts[out->text_bytes - 1]);
}

static const char *text_at(const struct source_table *table, uint32_t offset)
{
    return offset < table->text_bytes ? table->texts + offset : NULL;
}

/* The last item that starts with a number of at most `position`, or NULL. */
static const void *last_up_to(const void *items, size_t count, size_t size, uint32_t position)
{
    const void *found = NULL;

    for (size_t low = 0; low < count;) {
        size_t middle = (low + count) / 2;
        const uint32_t *item = (const void *)((const char *)items + middle * size);

        if (*item <= position) {
            found = item;
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return found;
}

const char *source_table_place(const struct source_table *table, uint32_t position, uint32_t *line)
{
    const struct source_row *row =
        last_up_to(table->rows, table->counts.row_count, sizeof(*row), position);

    *line = row ? row->line : 0;
    return row ? text_at(table, row->file) : NULL;
}

bool source_table_is_one_line(const struct source_table *table, uint32_t first, uint32_t last)
{
    size_t count = table->counts.row_count;

    return last <= first || last_up_to(table->rows, count, sizeof(*table->rows), first) ==
                                last_up_to(table->rows, count, sizeof(*table->rows), last);
}

const char *source_table_name(const struct source_table *table, uint32_t position,
                              struct span generated)
{
    const struct source_renaming *renaming =
        last_up_to(table->renamings, table->counts.renaming_count, sizeof(*renaming), position);
    const char *expected =
        renaming && position <= renaming->last ? text_at(table, renaming->generated) : NULL;

    if (!expected || strlen(expected) != generated.len ||
        memcmp(expected, generated.data, generated.len) != 0)
        return NULL;
    return text_at(table, renaming->original);
}

const char *source_table_method(const struct source_table *table, uint32_t number, uint32_t *line,
                                struct source_table *rows)
{
    const struct source_method *method =
        last_up_to(table->methods, table->counts.method_count, sizeof(*method), number);

    if (!method || method->number != number)
        return NULL;

    bool is_last = method + 1 == table->methods + table->counts.method_count;
    uint32_t end = is_last ? table->counts.row_count : method[1].first_row;

    if (method->first_row >= end || end > table->counts.row_count)
        return NULL;
    *rows = *table;
    rows->rows += method->first_row;
    rows->counts.row_count = end - method->first_row;
    *line = method->line;
    return text_at(table, method->file);
}

#include "runtime/v8/lines.h"

#include <stdlib.h>
#include <sys/param.h>

#define MARK_UNITS 4096
#define MARKS_PER_READ 16
#define MAX_SOURCE_UNITS (64 << 20)

/* Members of a Script that no symbol gives, in words after one that a symbol does. */
#define LINE_OFFSET_AFTER_NAME 1
#define COLUMN_OFFSET_AFTER_NAME 2

struct v8_mark {
    uint32_t lines_before;
    uint32_t column : 31;
    uint32_t follows_return : 1;
};

static struct v8_mark advance(struct v8_mark mark, const uint16_t *units, size_t count)
{
    uint32_t column = mark.column;
    bool follows_return = mark.follows_return;

    for (size_t i = 0; i < count; i++) {
        uint16_t unit = units[i];

        column++;
        if (unit == '\n' || unit == '\r' || unit == 0x2028 || unit == 0x2029) {
            mark.lines_before += unit != '\n' || !follows_return;
            column = 0;
        }
        follows_return = unit == '\r';
    }
    mark.column = column;
    mark.follows_return = follows_return;
    return mark;
}

static uint64_t word_after(const struct v8_heap *heap, uint64_t script, uint32_t offset,
                           uint32_t words)
{
    return v8_field(heap, script, offset + words * sizeof(uint64_t));
}

static struct v8_script_marks *marks_of(struct v8_lines *lines, const struct v8_heap *heap,
                                        uint64_t script, uint32_t length)
{
    uint64_t id = v8_field(heap, script, v8_script_id(heap->facts));
    struct v8_script_marks *kept = &lines->scripts[v8_check(script, id) % V8_KEPT_SCRIPTS];

    if (kept->script != script || kept->id != id || kept->length != length) {
        free(kept->marks);
        *kept = (struct v8_script_marks){script, id, length, .count = 1,
                                         xcalloc(length / MARK_UNITS + 1, sizeof(*kept->marks))};
    }
    return kept;
}

/* What was counted before a read fails is kept, so the next frame's reads reach further. */
static bool mark_until(struct v8_script_marks *kept, const struct v8_heap *heap, uint64_t source,
                       uint32_t index, uint16_t *units)
{
    while (kept->count <= index) {
        uint32_t count = MIN(index + 1 - kept->count, MARKS_PER_READ);

        if (!v8_string_units(heap, source, (kept->count - 1) * MARK_UNITS, count * MARK_UNITS,
                             units))
            return false;
        for (size_t i = 0; i < count; i++, kept->count++)
            kept->marks[kept->count] =
                advance(kept->marks[kept->count - 1], units + i * MARK_UNITS, MARK_UNITS);
    }
    return true;
}

bool v8_lines_find(struct v8_lines *lines, const struct v8_heap *heap, uint64_t script,
                   int32_t position, struct v8_place *out)
{
    const struct v8_facts *facts = heap->facts;
    uint64_t source = v8_field(heap, script, facts->script_source);
    int32_t length = v8_string_length(heap, source);

    *out = (struct v8_place){0};
    if (length <= 0)
        return v8_type(heap, source) != V8_NOT_AN_OBJECT;
    if (position < 0 || position > length || length > MAX_SOURCE_UNITS)
        return true;

    struct v8_script_marks *kept = marks_of(lines, heap, script, (uint32_t)length);
    uint32_t index = (uint32_t)position / MARK_UNITS;
    uint32_t rest = (uint32_t)position % MARK_UNITS;
    AUTO_FREE uint16_t *units = xreallocarray(NULL, MARKS_PER_READ, MARK_UNITS * sizeof(*units));

    if (!mark_until(kept, heap, source, index, units) ||
        !v8_string_units(heap, source, index * MARK_UNITS, rest, units))
        return false;

    struct v8_mark mark = advance(kept->marks[index], units, rest);
    int64_t line = mark.lines_before + 1;
    int64_t column = mark.column + 1;

    if (line == 1)
        column += v8_smi(word_after(heap, script, facts->script_name, COLUMN_OFFSET_AFTER_NAME));
    line += v8_smi(word_after(heap, script, facts->script_name, LINE_OFFSET_AFTER_NAME));
    *out = (struct v8_place){(uint32_t)MAX(line, 0), (uint32_t)MAX(column, 0)};
    return true;
}

void v8_lines_free(struct v8_lines *lines)
{
    for (size_t i = 0; i < V8_KEPT_SCRIPTS; i++)
        free(lines->scripts[i].marks);
}

/* The forms are described in CPython's Objects/lnotab_notes.txt and InternalDocs/code_objects.md.
 */
#include "runtime/python/lines.h"

#include "base/cursor.h"

#define INSTRUCTION_BYTES 2
#define RANGE_HAS_NO_LINE (-128)
#define ENTRY_STARTS 0x80

enum location_form {
    FORM_SAME_LINE = 10, /* the next two are one and two lines on */
    FORM_NO_COLUMNS = 13,
    FORM_LONG = 14,
    FORM_NO_LOCATION = 15,
};

/* To 3.9: pairs of steps, to the offset at which a line starts and to that line. */
static int64_t line_from_starts(struct cursor table, int64_t line, uint64_t offset)
{
    for (uint64_t start = 0; cursor_left(&table) >= 2;) {
        start += cursor_u8(&table);
        if (start > offset)
            break;
        line += (int8_t)cursor_u8(&table);
    }
    return line;
}

/* 3.10: pairs of a range's length and the step to its line. */
static int64_t line_from_ranges(struct cursor table, int64_t line, uint64_t offset)
{
    for (uint64_t end = 0; cursor_left(&table) >= 2;) {
        end += cursor_u8(&table);

        int8_t step = (int8_t)cursor_u8(&table);

        if (step != RANGE_HAS_NO_LINE)
            line += step;
        if (end > offset)
            return step == RANGE_HAS_NO_LINE ? 0 : line;
    }
    return 0;
}

/* Six bits to a byte, the lowest first. The lowest of all is the sign. */
static int64_t take_signed(struct cursor *table)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 36; shift += 6) {
        uint8_t byte = cursor_u8(table);

        value |= (uint64_t)(byte & 0x3f) << shift;
        if (!(byte & 0x40))
            break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* From 3.11: only an entry's first byte has the top bit, so columns need no decoding. */
static int64_t line_from_locations(struct cursor table, int64_t line, uint64_t offset)
{
    for (uint64_t end = 0; cursor_left(&table);) {
        unsigned head = cursor_u8(&table);
        unsigned form = head >> 3 & 0xf;

        if (!(head & ENTRY_STARTS))
            continue;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            line += take_signed(&table);
        else if (form >= FORM_SAME_LINE && form < FORM_NO_COLUMNS)
            line += form - FORM_SAME_LINE;
        end += ((head & 7) + 1ULL) * INSTRUCTION_BYTES;
        if (end > offset)
            return form == FORM_NO_LOCATION ? 0 : line;
    }
    return 0;
}

uint32_t python_line_at(unsigned minor, struct span table, uint32_t first_line, uint64_t offset)
{
    struct cursor cursor = cursor_over(table);
    int64_t line = minor <= 9    ? line_from_starts(cursor, first_line, offset)
                   : minor == 10 ? line_from_ranges(cursor, first_line, offset)
                                 : line_from_locations(cursor, first_line, offset);

    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

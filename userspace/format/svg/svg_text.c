#include "format/svg/svg_text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void svg_print(struct output_file *file, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    if (!strchr(format, '%')) {
        output_file_write(file, format, strlen(format));
        return;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    output_file_write(file, text, strlen(text));
}

void svg_print_number(struct output_file *file, const char *before, double number)
{
    char text[24];
    char *at = text + sizeof(text);

    if (number >= 1e15) {
        svg_print(file, "%s%.2f", before, number);
        return;
    }
    for (uint64_t rest = (uint64_t)llround(number * 100), digit = 0; rest || digit < 3; digit++) {
        if (digit == 2)
            *--at = '.';
        *--at = (char)('0' + rest % 10);
        rest /= 10;
    }
    output_file_write(file, before, strlen(before));
    output_file_write(file, at, (size_t)(text + sizeof(text) - at));
}

/* XML has no way to write U+FFFE or U+FFFF. */
static bool is_noncharacter(const char *at)
{
    return at[0] == '\xef' && at[1] == '\xbf' && (at[2] == '\xbe' || at[2] == '\xbf');
}

static void print_escaped(struct output_file *file, const char *text, const char *end)
{
    const char *plain = text;

    for (const char *at = text; at < end; at++) {
        const char *escape = *at == '&'            ? "&amp;"
                             : *at == '<'          ? "&lt;"
                             : *at == '>'          ? "&gt;"
                             : is_noncharacter(at) ? "?"
                                                   : NULL;

        if (!escape)
            continue;
        output_file_write(file, plain, (size_t)(at - plain));
        output_file_write(file, escape, strlen(escape));
        at += *escape == '?' ? 2 : 0;
        plain = at + 1;
    }
    output_file_write(file, plain, (size_t)(end - plain));
}

void svg_print_text(struct output_file *file, const char *text)
{
    print_escaped(file, text, text + strlen(text));
}

/* Characters from U+3000 on are mostly two columns wide. */
static const char *end_of_columns(const char *text, double columns)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;

        if ((byte & 0xc0) != 0x80)
            columns -= byte >= 0xe3 ? 2 : 1;
        if (columns < 0)
            break;
    }
    return text;
}

void svg_print_fitted(struct output_file *file, const char *text, double pixels)
{
    double columns = pixels / SVG_CHARACTER_PIXELS;

    if (!*end_of_columns(text, columns)) {
        svg_print_text(file, text);
        return;
    }
    print_escaped(file, text, end_of_columns(text, columns - 1));
    svg_print(file, "\u2026");
}

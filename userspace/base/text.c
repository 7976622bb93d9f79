#include "base/text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* The length of the character at `text`, or 0 where it is NUL or not valid. */
static size_t decode(const char *text, size_t len, uint32_t *character)
{
    static const uint32_t shortest_form[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)text[0];

    *character = lead;
    if (lead < 0x80)
        return lead != 0;

    size_t width = (size_t)__builtin_clz(~((uint32_t)lead << 24));

    if (width < 2 || width > 4 || width > len)
        return 0;
    *character = lead & (0x7fU >> width);
    for (size_t i = 1; i < width; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (text[i] & 0x3f);
    }

    bool is_surrogate = *character >= 0xd800 && *character <= 0xdfff;

    return *character < shortest_form[width] || *character > 0x10ffff || is_surrogate ? 0 : width;
}

size_t text_encode_utf8(uint32_t point, uint8_t out[4])
{
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t len = 1u + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

    for (size_t i = len - 1; i; i--, point >>= 6)
        out[i] = 0x80 | (point & 0x3f);
    out[0] = (uint8_t)(leads[len] | point);
    return len;
}

bool text_join_surrogates(uint32_t *unit, uint32_t next)
{
    if (*unit >> 10 != 0xd800 >> 10 || next >> 10 != 0xdc00 >> 10)
        return false;
    *unit = 0x10000 + ((*unit & 0x3ff) << 10 | (next & 0x3ff));
    return true;
}

/* C0, DEL, C1, and the marks that reorder what follows them. */
static bool is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

static char *clean_copy(const char *text, size_t len, bool mask_controls)
{
    char *copy = xreallocarray(NULL, len + 1, strlen(REPLACEMENT));
    char *out = copy;

    for (size_t at = 0; at < len;) {
        uint32_t character;
        size_t width = decode(text + at, len - at, &character);

        if (!width)
            out = stpcpy(out, REPLACEMENT);
        else if (mask_controls && is_control(character))
            *out++ = '?';
        else
            out = mempcpy(out, text + at, width);
        at += width ? width : 1;
    }
    *out = '\0';
    return copy;
}

bool text_is_utf8(const char *text, size_t len)
{
    for (size_t at = 0; at < len;) {
        uint32_t character;
        size_t width = decode(text + at, len - at, &character);

        if (!width)
            return false;
        at += width;
    }
    return true;
}

char *text_to_utf8(const char *text, size_t len)
{
    return clean_copy(text, len, false);
}

char *text_for_terminal(const char *text)
{
    return clean_copy(text, strlen(text), true);
}

void text_hex(struct span bytes, char *out, size_t size)
{
    *out = '\0';
    for (size_t i = 0; bytes.data && i < bytes.len && 2 * i + 2 < size; i++)
        snprintf(out + 2 * i, 3, "%02x", bytes.data[i]);
}

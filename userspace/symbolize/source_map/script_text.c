#include "symbolize/source_map/script_text.h"

#include <string.h>

#include "base/hash.h"
#include "base/text.h"

#define COMMENT_START_LEN 4

bool script_has_at(const struct script_text *text, size_t position, const char *ascii)
{
    while (*ascii && script_at(text, position++) == (uint8_t)*ascii)
        ascii++;
    return !*ascii;
}

bool script_is_line_end(uint16_t character)
{
    return character == '\n' || character == '\r' || character == 0x2028 || character == 0x2029;
}

bool script_is_space(uint16_t character)
{
    return character == ' ' || character == '\t' || script_is_line_end(character);
}

bool script_is_in_word(uint16_t character)
{
    uint16_t lower = character | 0x20;

    return (lower >= 'a' && lower <= 'z') || (character >= '0' && character <= '9') ||
           character == '_' || character == '$';
}

size_t script_skip_spaces(const struct script_text *text, size_t position)
{
    while (script_is_space(script_at(text, position)))
        position++;
    return position;
}

size_t script_skip_word(const struct script_text *text, size_t position)
{
    while (script_is_in_word(script_at(text, position)))
        position++;
    return position;
}

static bool starts_comment(const struct script_text *text, size_t position)
{
    return script_has_at(text, position, "//# ") || script_has_at(text, position, "//@ ") ||
           script_has_at(text, position, "/*# ");
}

/* NULL where code follows on the line: the words are then in a string. */
static char *read_value(const struct script_text *text, size_t position)
{
    AUTO_BYTES struct bytes value = {0};

    for (; script_at(text, position) && !script_is_space(script_at(text, position)) &&
           !script_has_at(text, position, "*/");
         position++) {
        uint32_t point = script_at(text, position);
        uint8_t encoded[4];

        if (point == '"' || point == '`')
            return NULL;
        position += text_join_surrogates(&point, script_at(text, position + 1));
        VEC_APPEND(&value, encoded, text_encode_utf8(point, encoded));
    }
    while (script_at(text, position) == ' ' || script_at(text, position) == '\t')
        position++;
    if (!value.len || (position < text->len && !script_is_line_end(script_at(text, position)) &&
                       !script_has_at(text, position, "*/")))
        return NULL;
    VEC_PUSH(&value, 0);
    return (char *)TAKE(value.items);
}

char *script_comment_value(const struct script_text *text, const char *key)
{
    for (size_t position = text->len; position--;) {
        if (script_at(text, position) == '/' && starts_comment(text, position) &&
            script_has_at(text, position + COMMENT_START_LEN, key))
            return read_value(text, position + COMMENT_START_LEN + strlen(key));
    }
    return NULL;
}

uint64_t script_digest(struct span head, struct span tail)
{
    return hash_combine(hash_bytes(head.data, head.len), hash_bytes(tail.data, tail.len) << 1);
}

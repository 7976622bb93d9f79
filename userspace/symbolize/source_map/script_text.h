/* The source of a script, as a JavaScript engine holds it. A position counts its characters. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define SCRIPT_DIGEST_END_BYTES (64 * KIB)

struct script_text {
    const uint8_t *data;
    uint32_t len;
    uint32_t width; /* 1 for Latin-1, 2 for UTF-16 */
};

/* 0 past the end. */
static inline uint16_t script_at(const struct script_text *text, size_t position)
{
    if (position >= text->len)
        return 0;
    return text->width == 1 ? text->data[position]
                            : text->data[2 * position] | text->data[2 * position + 1] << 8;
}

bool script_has_at(const struct script_text *text, size_t position, const char *ascii);

bool script_is_line_end(uint16_t character);
bool script_is_space(uint16_t character);

/* Whether it can be in an identifier, a keyword or a number. Only ASCII counts. */
bool script_is_in_word(uint16_t character);

/* Both give the first position that is past such characters. */
size_t script_skip_spaces(const struct script_text *text, size_t position);
size_t script_skip_word(const struct script_text *text, size_t position);

/* The value of the last comment such as "//# sourceMappingURL=VALUE", as UTF-8; or NULL. `key`
 * ends in "=". The caller frees it. */
char *script_comment_value(const struct script_text *text, const char *key);

/* Of a script's first and last bytes: SCRIPT_DIGEST_END_BYTES of each, or all that it has. */
uint64_t script_digest(struct span head, struct span tail);

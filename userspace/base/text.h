/* Makes foreign bytes safe to store and to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/bytes.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf" /* in UTF-8 */

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

/* `point` is at most 0x10ffff. Returns the number of bytes. */
size_t text_encode_utf8(uint32_t point, uint8_t out[4]);

/* Returns whether `*unit` and `next` are a pair in UTF-16. If so, `*unit` becomes their character.
 */
bool text_join_surrogates(uint32_t *unit, uint32_t next);

bool text_is_utf8(const char *text, size_t len);

/* A copy in which U+FFFD stands for NUL and for each byte that is not valid UTF-8. Caller frees. */
char *text_to_utf8(const char *text, size_t len);

/* A valid UTF-8 copy in which '?' stands for each control character. Caller frees. */
char *text_for_terminal(const char *text);

/* Lower-case hex. Bytes that do not fit in `size`, with the NUL, are left out. */
void text_hex(struct span bytes, char *out, size_t size);

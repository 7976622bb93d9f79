/* Makes foreign bytes safe to store and to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf" /* in UTF-8 */

bool text_is_utf8(const char *text, size_t len);

/* A copy in which U+FFFD stands for NUL and for each byte that is not valid UTF-8. Caller frees. */
char *text_to_utf8(const char *text, size_t len);

/* A valid UTF-8 copy in which '?' stands for each control character. Caller frees. */
char *text_for_terminal(const char *text);

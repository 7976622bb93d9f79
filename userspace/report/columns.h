/* Foreign text in the columns of a terminal. No result holds a control character. */
#pragma once

#include <stddef.h>

enum column_cut {
    COLUMN_KEEP_START, /* "std::vector<in..." */
    COLUMN_KEEP_END,   /* "...base/text.c:12" */
};

/* How many cells the text takes once it is made safe. */
size_t column_width(const char *text);

/* A safe copy of at most `width` cells. Caller frees. */
char *column_cut(const char *text, size_t width, enum column_cut cut);

/* The same, filled with spaces on the right to exactly `width` cells. */
char *column_fit(const char *text, size_t width, enum column_cut cut);

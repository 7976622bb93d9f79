/* Markup, and foreign text inside it. */
#pragma once

#include "io/output_file.h"

#define SVG_CHARACTER_PIXELS 6.65 /* of an 11-pixel monospace font; assets/flame.js agrees */

__attribute__((format(printf, 2, 3))) void svg_print(struct output_file *file, const char *format,
                                                     ...);

/* `before`, then a number that is not negative, with two decimals. Far quicker than "%.2f". */
void svg_print_number(struct output_file *file, const char *before, double number);

/* `text` is valid UTF-8 without control characters. */
void svg_print_text(struct output_file *file, const char *text);

/* The same, cut to fit and then ending in an ellipsis. */
void svg_print_fitted(struct output_file *file, const char *text, double pixels);

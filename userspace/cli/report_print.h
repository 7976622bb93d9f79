/* What `report` and `diff` share in printing to stdout. */
#pragma once

#include "report/table.h"

/* The terminal's, or SIZE_MAX where stdout is none. */
size_t print_line_width(void);

struct key_columns {
    const struct table_keys *keys;
    size_t widths[TABLE_MAX_KEYS];
    bool cuts; /* in a pipe, a longer cell pushes the rest of its row aside */
};

/* Start with the titles, widen for each row, then fit them beside `used` cells of numbers. */
struct key_columns key_columns_new(const struct table_keys *keys);
void key_columns_widen(struct key_columns *columns, const char *const *cells);
void key_columns_fit(struct key_columns *columns, size_t used);

/* Ends the line. NULL `cells` gives the titles. */
void key_columns_print(const struct key_columns *columns, const char *const *cells);

/* One line that may hold foreign text. */
__attribute__((format(printf, 1, 2))) void print_safe_line(const char *format, ...);
void print_hidden_count(size_t count);

/* The sums that a header shows. */
struct overview {
    const char *type;
    const char *unit;
    int64_t sum;
    int64_t magnitude; /* the sum without signs */
    int64_t truncated;
    int64_t lost;
    int64_t duration_ns;
    bool is_level;
    int64_t read_unix_ns;    /* of a level; 0 where it is not known */
    int64_t cpu_ns;          /* beside a count of samples; else 0 */
    bool has_uncounted_loss; /* beyond `lost` */
};

struct overview overview_of(const struct profile *profile, size_t value);
void overview_print(const struct overview *overview, const char *title);

/* The JSON functions print members without the braces around them. */
void overview_print_json(const struct overview *overview);
void print_json_keys(const struct table_keys *keys);
void print_json_cells(const struct table_keys *keys, const char *const *cells);
void print_json_values(int64_t self, int64_t total, int64_t sum);
void print_json_string(const char *text);

/* Flushes, and reports a write that failed. */
MUST_USE struct error *print_finish(void);

/* A profile as rows of self and total values, grouped by a list of keys. */
#pragma once

#include "profile/profile.h"

#define TABLE_MAX_KEYS 8
#define TABLE_KEY_MAX_BYTES 128
#define TABLE_NO_LABEL "-" /* the cell of a sample that lacks the label */

enum table_key_kind {
    TABLE_KEY_LABEL,  /* comm, pid, tid or any other */
    TABLE_KEY_THREAD, /* "tid:name" */
    TABLE_KEY_DSO,    /* the mapped file, without its folder */
    TABLE_KEY_SYMBOL,
    TABLE_KEY_FILE,
    TABLE_KEY_LINE, /* "file:line" */
};

struct table_key {
    enum table_key_kind kind;
    char name[TABLE_KEY_MAX_BYTES]; /* the column's title; of a label, its key */
};

struct table_keys {
    struct table_key items[TABLE_MAX_KEYS];
    size_t len;
};

/* `list` is such as "comm,dso,symbol". Any word that names no other key is a label, as is what
 * follows "label:". Replaces what `out` holds. */
MUST_USE struct error *table_keys_parse(const char *list, struct table_keys *out);

/* Whether the profile has samples with the label. True for keys that are read from frames. */
bool table_key_is_in(const struct table_key *key, const struct profile *profile);

/* What the keys show beside a function's name, as a set of enum namesake_context. */
unsigned table_keys_context(const struct table_keys *keys);

struct table_row {
    const char *const *cells; /* one for each key; foreign text, see report/columns.h */
    int64_t self;             /* of the samples whose leaf is here; for a heap, whose owner */
    int64_t total;            /* of the samples with any frame here, each once */
};

/* It does not refer to the profile that it was built from. A zeroed one is empty. */
struct table {
    struct table_keys keys;
    VEC(struct table_row) rows;
    int64_t sum; /* over all samples, without signs */

    struct intern texts;
    const char **cells;
};

#define AUTO_TABLE AUTO(table_free)

enum table_order {
    TABLE_BY_SELF, /* highest first */
    TABLE_BY_TOTAL,
    TABLE_BY_NAME,
};

/* `value` is the index of a sample type. Samples whose value is 0 give no rows. The rows come in no
 * set order. */
void table_build(const struct profile *profile, const struct table_keys *keys, size_t value,
                 struct table *out);

/* Hears of each row that a sample counts in, once. `row` is its index until the table is sorted. */
struct table_observer {
    void (*count)(void *context, uint32_t row, uint32_t sample, bool is_self);
    void *context;
};

void table_build_observed(const struct profile *profile, const struct table_keys *keys,
                          size_t value, const struct table_observer *observer, struct table *out);

void table_sort(struct table *table, enum table_order order);

/* As strcmp, over two rows' `count` cells. */
int table_compare_cells(const char *const *a, const char *const *b, size_t count);

void table_free(struct table *table);

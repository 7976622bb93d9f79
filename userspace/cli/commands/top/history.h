/* The last few periods of `top`, added up into rows in which recent samples weigh most. */
#pragma once

#include "profile/profile.h"

#define TOP_MAX_CALLERS 64

enum top_kind {
    TOP_FUNCTIONS,
    TOP_PROCESSES,
    TOP_CALLERS,
};

struct top_query {
    enum top_kind kind;
    const char *pid; /* only this process; or NULL */

    /* For TOP_CALLERS: a function, its caller, and so on. The rows are the callers of the last. */
    const char *chain[TOP_MAX_CALLERS];
    size_t chain_len;
};

struct top_row {
    const char *name;   /* both are foreign text */
    const char *detail; /* a function's library, a process's PID, or "" */
    double self;        /* weighted samples; for a process or a caller, the same as `total` */
    double total;
};

enum top_measure {
    TOP_CPU_SAMPLES,
    TOP_THREAD_TIME,
    TOP_EVENTS,
    TOP_BYTES_IN_USE, /* a level: only the newest reading counts */
};

/* A zeroed one is empty. */
struct top_rows {
    VEC(struct top_row) list;
    double sum;       /* of the samples in the query's process, or of all */
    double chain_sum; /* of those that hold the query's chain */
    double seconds;
    double full_rate; /* what one busy CPU, one thread or one event a second adds up to */
    enum top_measure measure;
    struct intern keys;
};

struct top_period {
    struct profile *profile;
    struct top_rows rows;
    bool has_rows;
    uint64_t names_digest; /* of the names that the rows have for namesakes */
};

/* A zeroed one is empty. */
struct top_history {
    VEC(struct top_period) periods; /* oldest first */
};

/* Takes `profile` over. A reading of levels replaces all periods before it. */
void top_history_add(struct top_history *history, struct profile *profile);

/* Each period's rows are worked out once, so call this before asking a different query. */
void top_history_forget_rows(struct top_history *history);

/* Replaces what `out` holds. The rows come in no set order, and do not refer to the history. */
void top_history_sum(struct top_history *history, const struct top_query *query,
                     struct top_rows *out);

/* Leaves it empty. */
void top_history_free(struct top_history *history);
void top_rows_free(struct top_rows *rows);

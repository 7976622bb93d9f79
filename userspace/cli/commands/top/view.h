/* What `top` shows, and how keys change that. It knows nothing of the terminal but its keys. */
#pragma once

#include "cli/commands/top/history.h"
#include "report/table.h"

#define TOP_FILTER_MAX_BYTES 200

/* One table: the first, or one that a row of the one before has opened. */
struct top_page {
    enum top_kind kind;
    char *name; /* these two are those of the row that opened it */
    char *detail;
    char filter[TOP_FILTER_MAX_BYTES + 1];
    char *chosen_name; /* the cursor stays on this row as rows move; NULL keeps it at the top */
    char *chosen_detail;
    size_t cursor;
    size_t first_shown;
};

struct top_view {
    struct top_history history;
    VEC(struct top_page) pages; /* the last is shown */
    struct top_query query;     /* of that page */
    struct top_rows rows;       /* likewise: filtered and sorted */
    enum table_order order;
    size_t page_rows; /* how many fitted when it was last painted */
    bool is_typing;   /* keys go to the filter */
    bool shows_help;
    bool is_paused;
    bool wants_to_quit;
};

extern const char *const top_order_names[TABLE_BY_NAME + 1];

void top_view_init(struct top_view *view, enum top_kind kind, enum table_order order,
                   const char *filter);
void top_view_free(struct top_view *view);

/* Takes `profile` over. */
void top_view_add(struct top_view *view, struct profile *profile);

/* `key` is an enum top_key, or a byte. */
void top_view_press(struct top_view *view, int key);

static inline struct top_page *top_view_page(const struct top_view *view)
{
    return &view->pages.items[view->pages.len - 1];
}

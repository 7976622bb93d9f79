#include "cli/commands/top/view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/commands/top/terminal.h"

#define CONTROL(letter) ((letter)&0x1f)

const char *const top_order_names[] = {
    [TABLE_BY_SELF] = "self", [TABLE_BY_TOTAL] = "total", [TABLE_BY_NAME] = "name"};

static int compare_names(const void *a, const void *b)
{
    const struct top_row *first = a, *second = b;
    int order = strcmp(first->name, second->name);

    return order ? order : strverscmp(first->detail, second->detail);
}

static int compare_totals(const void *a, const void *b)
{
    const struct top_row *first = a, *second = b;
    int order = COMPARE(second->total, first->total);

    return order ? order : compare_names(a, b);
}

static int compare_selves(const void *a, const void *b)
{
    const struct top_row *first = a, *second = b;
    int order = COMPARE(second->self, first->self);

    return order ? order : compare_totals(a, b);
}

static void apply_filter(struct top_rows *rows, const char *filter)
{
    size_t kept = 0;

    VEC_FOR_EACH(row, &rows->list) {
        if (strcasestr(row->name, filter) || strcasestr(row->detail, filter))
            rows->list.items[kept++] = *row;
    }
    rows->list.len = kept;
}

static void refresh(struct top_view *view)
{
    static int (*const comparisons[])(const void *,
                                      const void *) = {[TABLE_BY_SELF] = compare_selves,
                                                       [TABLE_BY_TOTAL] = compare_totals,
                                                       [TABLE_BY_NAME] = compare_names};
    struct top_page *page = top_view_page(view);
    struct top_rows *rows = &view->rows;

    top_history_sum(&view->history, &view->query, rows);
    apply_filter(rows, page->filter);
    VEC_SORT(&rows->list, comparisons[view->order]);
    for (size_t i = 0; page->chosen_name && i < rows->list.len; i++) {
        if (!strcmp(rows->list.items[i].name, page->chosen_name) &&
            !strcmp(rows->list.items[i].detail, page->chosen_detail))
            page->cursor = i;
    }
    page->cursor = MIN(page->cursor, MAX(rows->list.len, 1) - 1);
}

static void show_last_page(struct top_view *view)
{
    struct top_query *query = &view->query;

    *query = (struct top_query){.kind = top_view_page(view)->kind};
    VEC_FOR_EACH(page, &view->pages) {
        if (page->kind == TOP_CALLERS)
            query->chain[query->chain_len++] = page->name;
        else
            query->pid = page->detail;
    }
    top_history_forget_rows(&view->history);
    refresh(view);
}

static void reset_cursor(struct top_page *page)
{
    free(TAKE(page->chosen_name));
    free(TAKE(page->chosen_detail));
    page->cursor = 0;
}

static void choose_row(struct top_view *view, size_t index)
{
    struct top_page *page = top_view_page(view);

    reset_cursor(page);
    if (!view->rows.list.len)
        return;
    page->cursor = MIN(index, view->rows.list.len - 1);
    page->chosen_name = xstrdup(view->rows.list.items[page->cursor].name);
    page->chosen_detail = xstrdup(view->rows.list.items[page->cursor].detail);
}

static void move_up(struct top_view *view, size_t count)
{
    struct top_page *page = top_view_page(view);

    if (page->cursor > count)
        choose_row(view, page->cursor - count);
    else
        reset_cursor(page);
}

static void drop_pages_after(struct top_view *view, size_t kept)
{
    for (; view->pages.len > kept; view->pages.len--) {
        struct top_page *page = top_view_page(view);

        reset_cursor(page);
        free(page->name);
        free(page->detail);
    }
}

static void open_row(struct top_view *view)
{
    const struct top_page *page = top_view_page(view);

    if (!view->rows.list.len || view->query.chain_len == TOP_MAX_CALLERS)
        return;
    choose_row(view, page->cursor);
    VEC_PUSH(&view->pages, {.kind = page->kind == TOP_PROCESSES ? TOP_FUNCTIONS : TOP_CALLERS,
                            .name = xstrdup(page->chosen_name),
                            .detail = xstrdup(page->chosen_detail)});
    show_last_page(view);
}

static void go_back(struct top_view *view)
{
    if (view->pages.len == 1)
        return;
    drop_pages_after(view, view->pages.len - 1);
    show_last_page(view);
}

static void start_over(struct top_view *view, enum top_kind kind)
{
    drop_pages_after(view, 0);
    VEC_PUSH(&view->pages, {.kind = kind});
    show_last_page(view);
}

static void type_filter(struct top_view *view, int key)
{
    struct top_page *page = top_view_page(view);
    size_t len = strlen(page->filter);

    if (key == KEY_ENTER || key == KEY_UP || key == KEY_DOWN) {
        view->is_typing = false;
        return;
    }
    if (key == KEY_ESCAPE || key == CONTROL('U')) {
        view->is_typing = key != KEY_ESCAPE;
        len = 0;
    } else if (key == KEY_BACKSPACE) {
        while (len && (page->filter[--len] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' && key < KEY_NONE && len < TOP_FILTER_MAX_BYTES) {
        page->filter[len++] = (char)key;
    }
    page->filter[len] = '\0';
    reset_cursor(page);
    refresh(view);
}

/* Only functions have a total that differs from their self value. */
static void sort_by_next(struct top_view *view)
{
    struct top_page *page = top_view_page(view);

    if (view->order == TABLE_BY_NAME)
        view->order = TABLE_BY_SELF;
    else if (view->order == TABLE_BY_SELF && page->kind == TOP_FUNCTIONS)
        view->order = TABLE_BY_TOTAL;
    else
        view->order = TABLE_BY_NAME;
    reset_cursor(page);
    refresh(view);
}

static void obey(struct top_view *view, int key)
{
    struct top_page *page = top_view_page(view);

    switch (key) {
    case KEY_UP:
    case 'k':
        move_up(view, 1);
        break;
    case KEY_DOWN:
    case 'j':
        choose_row(view, page->cursor + 1);
        break;
    case KEY_PAGE_UP:
        move_up(view, view->page_rows);
        break;
    case KEY_PAGE_DOWN:
        choose_row(view, page->cursor + view->page_rows);
        break;
    case KEY_HOME:
    case 'g':
        reset_cursor(page);
        break;
    case KEY_END:
    case 'G':
        choose_row(view, SIZE_MAX);
        break;
    case KEY_ENTER:
    case KEY_RIGHT:
        open_row(view);
        break;
    case KEY_ESCAPE:
        if (*page->filter)
            type_filter(view, key);
        else
            go_back(view);
        break;
    case KEY_LEFT:
    case KEY_BACKSPACE:
        go_back(view);
        break;
    case '\t':
        start_over(view,
                   view->pages.items[0].kind == TOP_PROCESSES ? TOP_FUNCTIONS : TOP_PROCESSES);
        break;
    case 's':
        sort_by_next(view);
        break;
    case '/':
        view->is_typing = true;
        break;
    case ' ':
        view->is_paused = !view->is_paused;
        break;
    case '?':
    case 'h':
        view->shows_help = true;
        break;
    case 'q':
        view->wants_to_quit = true;
        break;
    default:
        break;
    }
}

void top_view_press(struct top_view *view, int key)
{
    if (view->shows_help)
        view->shows_help = false;
    else if (view->is_typing)
        type_filter(view, key);
    else
        obey(view, key);
}

void top_view_init(struct top_view *view, enum top_kind kind, enum table_order order,
                   const char *filter)
{
    *view = (struct top_view){.order = order};
    start_over(view, kind);
    snprintf(top_view_page(view)->filter, TOP_FILTER_MAX_BYTES + 1, "%s", filter);
}

void top_view_add(struct top_view *view, struct profile *profile)
{
    top_history_add(&view->history, profile);
    refresh(view);
}

void top_view_free(struct top_view *view)
{
    drop_pages_after(view, 0);
    VEC_FREE(&view->pages);
    top_rows_free(&view->rows);
    top_history_free(&view->history);
}

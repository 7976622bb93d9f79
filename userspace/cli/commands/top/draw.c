#include "cli/commands/top/draw.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "capture/mode.h"
#include "cli/run/run_stats.h"
#include "report/amount.h"
#include "report/columns.h"

#define PLAIN ""
#define BOLD "\033[1m"
#define REVERSE "\033[7m"
#define HEADING "\033[1;4m"

#define UNLIMITED 4096 /* the width of a plain table */
#define NUMBER_WIDTH 7
#define BYTES_WIDTH 11
#define PID_WIDTH 7
#define LIBRARY_WIDTH 20
#define MIN_COLUMNS_FOR_LIBRARY 72
#define MIN_COLUMNS_FOR_CPU 50
#define MIN_COLUMNS_FOR_SECOND 30
#define MIN_LINES_FOR_TITLE 7
#define MIN_LINES_FOR_FOOTER 5
#define MIN_LINES_FOR_HEADINGS 3

static const char *const help[] = {
    "Up Down j k   move; also PgUp PgDn, Home End, g G",
    "Enter Right   open a process's functions, or a function's callers",
    "Left Esc      go back; Esc first clears the filter",
    "Tab           switch between functions and processes",
    "s             sort by self, total or name",
    "/             filter by a part of a name, library or PID",
    "Space         pause or resume sampling",
    "? h           this help",
    "q Ctrl-C      quit",
    "",
    "SELF    samples in the function itself",
    "TOTAL   samples in it, or in anything that it calls",
    "CPU     self time, where 100% is one busy CPU",
    "TIME    with --off-cpu or --wall: self time, where 100% is one thread",
    "RATE    with -e or --probe: its own events a second",
    "IN USE  with --heap: the bytes that it holds now",
    "SHARE   of all samples; for a caller, of those of the function",
    "",
    "Recent samples weigh most: their weight halves every three updates.",
};

struct screen {
    struct bytes *out;
    struct top_size size;
    size_t line;
};

static void append(struct bytes *out, const char *text)
{
    VEC_APPEND(out, text, strlen(text));
}

/* For short text of our own. */
__attribute__((format(printf, 2, 3))) static void append_format(struct bytes *out,
                                                                const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    append(out, text);
}

static char *finish(struct bytes *text)
{
    VEC_PUSH(text, '\0');
    return (char *)text->items;
}

/* `row` is NULL for the headings. */
static void append_share(struct bytes *out, const struct top_row *row, const char *heading,
                         double part, double whole)
{
    if (row)
        append_format(out, "%*.1f%% ", NUMBER_WIDTH - 1, whole > 0 ? 100 * part / whole : 0);
    else
        append_format(out, "%*s ", NUMBER_WIDTH, heading);
}

static void append_load(struct bytes *out, const struct top_rows *rows, const struct top_row *row)
{
    static const char *const headings[] = {
        [TOP_CPU_SAMPLES] = "CPU", [TOP_THREAD_TIME] = "TIME", [TOP_EVENTS] = "RATE"};
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t prefix = 0;

    if (rows->measure == TOP_BYTES_IN_USE) {
        append_format(out, "%*s ", BYTES_WIDTH,
                      row ? amount_text((int64_t)fmin(row->self, 0x1p62), "bytes").text : "IN USE");
        return;
    }
    if (!row || rows->measure != TOP_EVENTS) {
        append_share(out, row, headings[rows->measure], row ? row->self : 0, rows->full_rate);
        return;
    }

    double rate = rows->full_rate > 0 ? row->self / rows->full_rate : 0;

    for (; rate >= 999.5 && prefix + 1 < ARRAY_LEN(prefixes); prefix++)
        rate /= 1000;

    AUTO_FREE char *text = xasprintf("%.*f%s/s", rate < 99.5, rate, prefixes[prefix]);

    append_format(out, "%*s ", NUMBER_WIDTH, text);
}

static void append_shares(struct bytes *out, const struct top_view *view, const struct top_row *row,
                          size_t columns)
{
    const struct top_rows *rows = &view->rows;
    enum top_kind kind = view->query.kind;
    double self = row ? row->self : 0, total = row ? row->total : 0;
    bool has_second = columns >= MIN_COLUMNS_FOR_SECOND;
    bool leads_with_total = !has_second && view->order == TABLE_BY_TOTAL;

    if (kind != TOP_FUNCTIONS)
        append_share(out, row, "SHARE", total, kind == TOP_CALLERS ? rows->chain_sum : rows->sum);
    else if (!leads_with_total)
        append_share(out, row, "SELF", self, rows->sum);
    if (kind == TOP_FUNCTIONS ? has_second || leads_with_total : kind == TOP_CALLERS && has_second)
        append_share(out, row, "TOTAL", total, rows->sum);
    if (kind != TOP_CALLERS && columns >= MIN_COLUMNS_FOR_CPU)
        append_load(out, rows, row);
}

/* The name comes last, as foreign text and whole. `row` is NULL for the headings. */
static char *row_text(const struct top_view *view, const struct top_row *row, size_t columns)
{
    static const char *const headings[] = {
        [TOP_FUNCTIONS] = "FUNCTION", [TOP_PROCESSES] = "PROCESS", [TOP_CALLERS] = "CALLER"};
    enum top_kind kind = view->query.kind;
    struct bytes text = {0};

    append_shares(&text, view, row, columns);
    append(&text, " ");
    if (kind == TOP_PROCESSES && columns >= MIN_COLUMNS_FOR_SECOND)
        append_format(&text, "%*s  ", PID_WIDTH, row ? row->detail : "PID");
    if (kind == TOP_FUNCTIONS && columns >= MIN_COLUMNS_FOR_LIBRARY) {
        AUTO_FREE char *library =
            column_fit(row ? row->detail : "LIBRARY", LIBRARY_WIDTH, COLUMN_KEEP_START);

        append(&text, library);
        append(&text, "  ");
    }
    append(&text, row ? row->name : headings[kind]);
    return finish(&text);
}

static char *status_text(const struct top_view *view, const struct top_status *status)
{
    const struct session_stats *stats = &status->stats;
    AUTO_FREE char *mode = capture_mode_text(status->capture);
    struct bytes text = {0};

    append_format(&text, "%s%" PRIu64 " sample%s, %" PRIu64 " lost",
                  view->is_paused ? "PAUSED  " : "", stats->samples_taken,
                  stats->samples_taken == 1 ? "" : "s", run_stats_lost(stats));
    if (stats->samples_stored)
        append_format(&text, ", %.1f%% whole stacks", 100 * run_stats_whole_share(stats));
    if (stats->throttle_events)
        append(&text, ", THROTTLED");
    append_format(&text, ", %.1f s %s %s", (double)stats->sampling_ns / (double)NS_PER_SECOND,
                  capture_has_mode(status->capture) ? "of" : "at", mode);
    return finish(&text);
}

static char *title_text(const struct top_view *view)
{
    const struct top_page *last = top_view_page(view);
    bool is_by_share = last->kind != TOP_FUNCTIONS && view->order != TABLE_BY_NAME;
    struct bytes text = {0};

    append(&text, view->pages.items[0].kind == TOP_PROCESSES ? "Processes" : "Functions");
    for (const struct top_page *page = view->pages.items + 1; page <= last; page++) {
        if (page->kind == TOP_FUNCTIONS)
            append_format(&text, " > %s ", page->detail);
        else
            append(&text, page[-1].kind == TOP_CALLERS ? " <- " : " > callers of ");
        append(&text, page->name);
    }
    append_format(&text, ", by %s", is_by_share ? "share" : top_order_names[view->order]);
    if (*last->filter)
        append_format(&text, ", matching \"%s\"", last->filter);
    return finish(&text);
}

static const char *why_no_rows(const struct top_view *view)
{
    if (!view->history.periods.len)
        return "Waiting for the first samples.";
    if (*top_view_page(view)->filter && view->rows.sum > 0)
        return "Nothing matches the filter.";
    if (view->rows.chain_sum > 0)
        return "No callers: the stacks start here.";
    return view->rows.measure == TOP_CPU_SAMPLES ? "No samples: only running code is sampled."
                                                 : "No samples.";
}

static void put_cut_line(struct screen *screen, const char *style, const char *text,
                         enum column_cut cut)
{
    if (screen->line >= screen->size.lines)
        return;

    AUTO_FREE char *shown = (*style ? column_fit : column_cut)(text, screen->size.columns, cut);

    append_format(screen->out, "\033[%zuH\033[K%s", ++screen->line, style);
    append(screen->out, shown);
    append(screen->out, *style ? "\033[m" : "");
}

static void put_line(struct screen *screen, const char *style, const char *text)
{
    put_cut_line(screen, style, text, COLUMN_KEEP_START);
}

static void put_rows(struct screen *screen, struct top_view *view, size_t room)
{
    struct top_page *page = top_view_page(view);
    size_t count = view->rows.list.len;

    view->page_rows = room;
    page->first_shown = MIN(MIN(page->first_shown, page->cursor), count - MIN(count, room));
    if (page->cursor >= page->first_shown + room)
        page->first_shown = page->cursor + 1 - room;
    if (!count)
        put_line(screen, PLAIN, why_no_rows(view));
    for (size_t i = page->first_shown; i < MIN(count, page->first_shown + room); i++) {
        AUTO_FREE char *text = row_text(view, &view->rows.list.items[i], screen->size.columns);

        put_line(screen, i == page->cursor ? REVERSE : PLAIN, text);
    }
}

static void put_table(struct screen *screen, struct top_view *view, const struct top_status *status,
                      size_t end)
{
    AUTO_FREE char *counts = status_text(view, status);
    AUTO_FREE char *title = title_text(view);
    AUTO_FREE char *headings = row_text(view, NULL, screen->size.columns);

    if (end > 1)
        put_line(screen, PLAIN, counts);
    if (screen->size.lines >= MIN_LINES_FOR_TITLE)
        put_cut_line(screen, BOLD, title,
                     view->pages.len > 1 ? COLUMN_KEEP_END : COLUMN_KEEP_START);
    if (screen->size.lines >= MIN_LINES_FOR_HEADINGS)
        put_line(screen, HEADING, headings);
    if (screen->line < end)
        put_rows(screen, view, end - screen->line);
}

static void put_footer(struct screen *screen, const struct top_view *view,
                       const struct top_status *status)
{
    AUTO_FREE char *prompt = xasprintf("Filter: %s_", top_view_page(view)->filter);
    AUTO_FREE char *warning = status->warning ? xasprintf("warning: %s", status->warning) : NULL;

    if (view->is_typing)
        put_cut_line(screen, BOLD, prompt, COLUMN_KEEP_END);
    else if (view->shows_help)
        put_line(screen, BOLD, "Press any key to go back.");
    else if (warning)
        put_line(screen, BOLD, warning);
    else
        put_line(screen, PLAIN,
                 "? help  q quit  Enter open  Esc back  Tab switch  s sort  / filter  Space pause");
}

void top_draw_frame(struct top_view *view, const struct top_status *status, struct top_size size,
                    struct bytes *out)
{
    struct screen screen = {.out = out, .size = size};
    size_t end = size.lines - (size.lines >= MIN_LINES_FOR_FOOTER || view->is_typing);

    if (!view->shows_help)
        put_table(&screen, view, status, end);
    for (size_t i = 0; view->shows_help && i < MIN(ARRAY_LEN(help), end); i++)
        put_line(&screen, PLAIN, help[i]);
    while (screen.line < end)
        put_line(&screen, PLAIN, "");
    put_footer(&screen, view, status);
}

static void append_plain_line(struct bytes *out, const char *text)
{
    AUTO_FREE char *safe = column_cut(text, UNLIMITED, COLUMN_KEEP_START);

    append(out, safe);
    append(out, "\n");
}

void top_draw_plain(const struct top_view *view, const struct top_status *status, size_t max_rows,
                    struct bytes *out)
{
    AUTO_FREE char *counts = status_text(view, status);
    AUTO_FREE char *title = title_text(view);
    AUTO_FREE char *headings = row_text(view, NULL, UNLIMITED);
    size_t count = view->rows.list.len;

    append_plain_line(out, counts);
    append_plain_line(out, title);
    if (view->history.periods.len && view->rows.measure != TOP_BYTES_IN_USE) {
        out->len--;
        append_format(out, ", in the last %.1f s\n", view->rows.seconds);
    }
    append_plain_line(out, count ? headings : why_no_rows(view));
    for (size_t i = 0; i < MIN(count, max_rows); i++) {
        AUTO_FREE char *text = row_text(view, &view->rows.list.items[i], UNLIMITED);

        append_plain_line(out, text);
    }
    if (count > max_rows)
        append_format(out, "(%zu more)\n", count - max_rows);
    append(out, "\n");
}

#include "cli/commands/diff/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "cli/report_print.h"
#include "profile/levels.h"
#include "profile/values.h"
#include "report/amount.h"

struct shown_rows {
    VEC(const struct difference_row *) list;
    size_t hidden;
};

static const char *const side_names[] = {"before", "after"};

static const struct change *measure(const struct diff_listing *listing,
                                    const struct difference_row *row)
{
    return difference_measure(row, listing->column);
}

static void choose_rows(const struct diff_listing *listing, struct shown_rows *out)
{
    const struct table_options *options = listing->options;

    VEC_FOR_EACH(row, &listing->difference->rows) {
        const struct change *change = measure(listing, row);

        if (!options->is_json && !change->values[SIDE_BEFORE] && !change->values[SIDE_AFTER])
            continue;
        if (fabs(change->percent) < options->min_percent ||
            (options->max_rows && out->list.len == options->max_rows))
            out->hidden++;
        else
            VEC_PUSH(&out->list, row);
    }
}

static struct amount_text side_text(const struct diff_listing *listing, const struct change *change,
                                    enum side side, const char *unit)
{
    struct amount_text share;

    if (listing->request->is_raw)
        return amount_text(change->values[side], unit);
    snprintf(share.text, sizeof(share.text), "%.2f%%",
             amount_percent(change->values[side], listing->difference->sum.values[side]));
    return share;
}

static struct amount_text change_text(const struct diff_listing *listing,
                                      const struct change *change, const char *unit)
{
    struct amount_text percent;

    if (listing->shows_amounts)
        return amount_change_text(change->values[SIDE_AFTER] - change->values[SIDE_BEFORE], unit);
    snprintf(percent.text, sizeof(percent.text), "%+.2f%%", change->percent);
    return percent;
}

/* The column of a heap's objects beside its bytes, or of its bytes beside its objects. */
static const char *partner_title(const char *unit)
{
    return strcmp(unit, "bytes") ? "bytes" : "objects";
}

static struct amount_text partner_text(const struct change *change, const char *unit)
{
    return amount_change_text(
        profile_value_add(change->partners[SIDE_AFTER], -MAX(change->partners[SIDE_BEFORE], 0)),
        partner_title(unit));
}

static void print_legend(const struct diff_listing *listing, const char *unit)
{
    const struct difference *difference = listing->difference;
    const char *column = listing->column == TABLE_BY_TOTAL ? "Total" : "Self";

    printf("The sum changed by %s", change_text(listing, &difference->sum, unit).text);
    if (listing->shows_amounts && difference->sum.values[SIDE_BEFORE])
        printf(" (%+.2f%%)", difference->sum.percent);
    puts(difference->sum.is_noise ? ", within noise." : ".");
    if (listing->shows_amounts)
        printf("%s values, not shares.\n", column);
    else if (listing->request->is_raw)
        printf("%s values; a change is in percent of the sum before.\n", column);
    else
        printf("%s shares of each profile; a change is in percentage points.\n", column);
    if (!difference->is_tested)
        puts("The number of samples is not known, so noise is not marked.\n");
    else if (difference->has_waits)
        puts("~ marks a change that chance or the machine's load explains.\n");
    else
        puts("~ marks a change that is within sampling noise.\n");
}

static void print_text(const struct diff_listing *listing, const struct overview *overviews,
                       const struct shown_rows *rows)
{
    struct key_columns columns = key_columns_new(listing->request->keys);
    const char *unit = overviews[SIDE_AFTER].unit;
    int width = (int)strlen("100.00%"), change_width = (int)strlen("+100.00%");
    bool has_partners = listing->shows_amounts && listing->difference->has_partners;
    int partner_width = has_partners ? (int)strlen("  objects") : 0;

    for (int side = 0; side < SIDE_COUNT; side++) {
        AUTO_FREE char *title = xasprintf("%-6s %s", side_names[side], listing->names[side]);

        overview_print(&overviews[side], title);
    }
    print_legend(listing, unit);
    VEC_FOR_EACH(row, &rows->list) {
        const struct change *change = measure(listing, *row);
        int len = (int)strlen(change_text(listing, change, unit).text);

        key_columns_widen(&columns, (*row)->cells);
        change_width = len > change_width ? len : change_width;
        if (has_partners)
            partner_width = MAX(partner_width, 1 + (int)strlen(partner_text(change, unit).text));
        for (int side = 0; listing->request->is_raw && side < SIDE_COUNT; side++)
            width = amount_widen(width, change->values[side], unit);
    }
    key_columns_fit(&columns,
                    (size_t)printf("%*s  %*s  %*s  %*s", width, side_names[SIDE_BEFORE], width,
                                   side_names[SIDE_AFTER], change_width, "change", partner_width,
                                   has_partners ? partner_title(unit) : ""));
    key_columns_print(&columns, NULL);
    VEC_FOR_EACH(row, &rows->list) {
        const struct change *change = measure(listing, *row);

        printf("%*s  %*s  %*s %c%*s", width, side_text(listing, change, SIDE_BEFORE, unit).text,
               width, side_text(listing, change, SIDE_AFTER, unit).text, change_width,
               change_text(listing, change, unit).text, change->is_noise ? '~' : ' ', partner_width,
               has_partners ? partner_text(change, unit).text : "");
        key_columns_print(&columns, (*row)->cells);
    }
    print_hidden_count(rows->hidden);
}

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

static void print_json_change(const struct diff_listing *listing, const char *name,
                              const struct change *change)
{
    const struct difference *difference = listing->difference;
    const struct profile *after = listing->request->profiles[SIDE_AFTER];
    size_t partner = heap_partner(after, listing->request->values[SIDE_AFTER]);

    printf(", \"%s\": {", name);
    for (int side = 0; side < SIDE_COUNT; side++)
        printf("\"%s\": %" PRId64 ", \"%s_percent\": %.4f, ", side_names[side],
               change->values[side], side_names[side],
               amount_percent(change->values[side], difference->sum.values[side]));
    for (int side = 0; difference->has_partners && side < SIDE_COUNT; side++)
        printf("\"%s_%s\": %" PRId64 ", ", side_names[side], profile_type_name(after, partner),
               change->partners[side]);
    printf("\"change_percent\": %.4f, \"own_percent\": %.4f, \"noise\": %s, \"p_value\": ",
           change->percent, change->own_percent,
           difference->is_tested ? boolean(change->is_noise) : "null");
    if (isnan(change->p_value))
        printf("null}");
    else
        printf("%.3g}", change->p_value);
}

static void print_json(const struct diff_listing *listing, const struct overview *overviews,
                       const struct shown_rows *rows)
{
    const struct difference *difference = listing->difference;

    for (int side = 0; side < SIDE_COUNT; side++) {
        printf("%c\"%s\": {\"file\": ", side ? ' ' : '{', side_names[side]);
        print_json_string(listing->names[side]);
        printf(", ");
        overview_print_json(&overviews[side]);
        puts("},");
    }
    printf(" \"normalized\": %s, \"column\": \"%s\", \"failed\": %s",
           boolean(!listing->request->is_raw), listing->column == TABLE_BY_TOTAL ? "total" : "self",
           boolean(listing->has_failed));
    print_json_change(listing, "sum", &difference->sum);
    printf(",\n ");
    print_json_keys(listing->request->keys);
    printf(", \"hidden_rows\": %zu, \"rows\": [", rows->hidden);
    VEC_FOR_EACH(row, &rows->list) {
        printf("%s\n  {", row == rows->list.items ? "" : ",");
        print_json_cells(listing->request->keys, (*row)->cells);
        print_json_change(listing, "self", &(*row)->self);
        print_json_change(listing, "total", &(*row)->total);
        putchar('}');
    }
    puts("\n ]}");
}

void diff_print(const struct diff_listing *listing)
{
    struct overview overviews[SIDE_COUNT];
    AUTO_VEC struct shown_rows rows = {0};

    for (int side = 0; side < SIDE_COUNT; side++)
        overviews[side] =
            overview_of(listing->request->profiles[side], listing->request->values[side]);
    choose_rows(listing, &rows);
    if (listing->options->is_json)
        print_json(listing, overviews, &rows);
    else
        print_text(listing, overviews, &rows);
}

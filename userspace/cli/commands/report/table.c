#include "cli/commands/report/table.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "report/amount.h"

/* Returns how many rows it took out. */
static size_t keep_shown_rows(struct table *table, const struct table_options *options)
{
    size_t kept = 0, all = table->rows.len;

    VEC_FOR_EACH(row, &table->rows) {
        int64_t measure = options->order == TABLE_BY_TOTAL ? row->total : row->self;

        if (fabs(amount_percent(measure, table->sum)) >= options->min_percent &&
            (!options->max_rows || kept < options->max_rows))
            table->rows.items[kept++] = *row;
    }
    table->rows.len = kept;
    return all - kept;
}

static void print_text(const struct table *table, const char *unit)
{
    struct key_columns columns = key_columns_new(&table->keys);
    int width = (int)strlen("total");

    VEC_FOR_EACH(row, &table->rows) {
        key_columns_widen(&columns, row->cells);
        width = amount_widen(amount_widen(width, row->self, unit), row->total, unit);
    }
    putchar('\n');
    key_columns_fit(&columns, (size_t)printf("%7s  %7s  %*s  %*s", "self%", "total%", width, "self",
                                             width, "total"));
    key_columns_print(&columns, NULL);
    VEC_FOR_EACH(row, &table->rows) {
        printf("%6.2f%%  %6.2f%%  %*s  %*s", amount_percent(row->self, table->sum),
               amount_percent(row->total, table->sum), width, amount_text(row->self, unit).text,
               width, amount_text(row->total, unit).text);
        key_columns_print(&columns, row->cells);
    }
}

static void print_json(const struct table *table, size_t hidden)
{
    printf(",\n ");
    print_json_keys(&table->keys);
    printf(", \"hidden_rows\": %zu, \"rows\": [", hidden);
    VEC_FOR_EACH(row, &table->rows) {
        printf("%s\n  {", row == table->rows.items ? "" : ",");
        print_json_cells(&table->keys, row->cells);
        printf(", ");
        print_json_values(row->self, row->total, table->sum);
        putchar('}');
    }
    printf("\n ]");
}

void report_print_table(const struct profile *profile, size_t value, const char *unit,
                        const struct table_options *options)
{
    AUTO_TABLE struct table table = {0};

    table_build(profile, &options->keys, value, &table);
    table_sort(&table, options->order);

    size_t hidden = keep_shown_rows(&table, options);

    if (options->is_json) {
        print_json(&table, hidden);
    } else {
        print_text(&table, unit);
        print_hidden_count(hidden);
    }
}

#include "cli/commands/report/histogram.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "cli/report_print.h"
#include "profile/probes.h"
#include "report/amount.h"
#include "report/columns.h"

#define BAR "########################################"
#define TITLE_MAX_WIDTH 24

static char *range_text(const struct histogram_bucket *bucket)
{
    return bucket->low == bucket->high
               ? xasprintf("%" PRId64, bucket->low)
               : xasprintf("%" PRId64 " .. %" PRId64, bucket->low, bucket->high);
}

static void print_bar(int64_t count, int64_t highest, size_t used)
{
    size_t line_width = print_line_width();
    size_t room = MIN(strlen(BAR), line_width > used + 2 ? line_width - used - 2 : 0);

    if (count > 0 && room)
        printf("  %.*s", (int)ceil((double)room * (double)count / (double)highest), BAR);
    putchar('\n');
}

static void print_text(const struct histogram *histogram, const char *type, const char *unit)
{
    AUTO_FREE char *label = column_cut(histogram->label, TITLE_MAX_WIDTH, COLUMN_KEEP_START);
    AUTO_FREE char *title = column_cut(type, TITLE_MAX_WIDTH, COLUMN_KEEP_START);
    int range_width = (int)strlen(label), count_width = (int)strlen(title);
    int sum_width = (int)strlen("sum");
    int64_t highest = 1;

    VEC_FOR_EACH(bucket, &histogram->buckets) {
        AUTO_FREE char *range = range_text(bucket);

        range_width = MAX(range_width, (int)strlen(range));
        count_width = amount_widen(count_width, bucket->count, unit);
        sum_width = amount_widen(sum_width, bucket->sum, "count");
        highest = MAX(highest, bucket->count);
    }
    putchar('\n');
    if (histogram->probe)
        print_safe_line("probe %s%s%s", histogram->probe, histogram->position ? ", argument " : "",
                        histogram->position ?: "");
    printf("%s: %s %s", label, amount_text(histogram->count, unit).text,
           amount_noun(histogram->count, title));
    if (histogram->has_sums && histogram->count)
        printf(", sum %" PRId64 ", mean %.1f", histogram->sum,
               (double)histogram->sum / (double)histogram->count);
    if (histogram->unlabelled)
        printf("; %s more without a value", amount_text(histogram->unlabelled, unit).text);
    printf("\n  %*s  %*s  %7s", range_width, label, count_width, title, "share");
    if (histogram->has_sums)
        printf("  %*s", sum_width, "sum");
    putchar('\n');
    VEC_FOR_EACH(bucket, &histogram->buckets) {
        AUTO_FREE char *range = range_text(bucket);
        int used = printf("  %*s  %*s  %6.2f%%", range_width, range, count_width,
                          amount_text(bucket->count, unit).text,
                          amount_percent(bucket->count, histogram->count));

        if (histogram->has_sums)
            used += printf("  %*" PRId64, sum_width, bucket->sum);
        print_bar(bucket->count, highest, (size_t)used);
    }
}

static void print_json_figures(const struct histogram *histogram, int64_t count, int64_t sum)
{
    printf("\"count\": %" PRId64, count);
    if (histogram->has_sums)
        printf(", \"sum\": %" PRId64, sum);
}

static void print_json(const struct histogram *histogram, const char *type)
{
    printf("{\"label\": ");
    print_json_string(histogram->label);
    if (histogram->probe) {
        printf(", \"" PROBE_LABEL "\": ");
        print_json_string(histogram->probe);
    }
    if (histogram->position) {
        printf(", \"" PROBE_POSITION_LABEL "\": ");
        print_json_string(histogram->position);
    }
    printf(", \"sample_type\": ");
    print_json_string(type);
    printf(", \"exact\": %s, \"unlabelled\": %" PRId64 ", ", histogram->is_exact ? "true" : "false",
           histogram->unlabelled);
    print_json_figures(histogram, histogram->count, histogram->sum);
    printf(", \"buckets\": [");
    VEC_FOR_EACH(bucket, &histogram->buckets) {
        printf("%s\n  {\"low\": %" PRId64 ", \"high\": %" PRId64 ", ",
               bucket == histogram->buckets.items ? "" : ",", bucket->low, bucket->high);
        print_json_figures(histogram, bucket->count, bucket->sum);
        putchar('}');
    }
    printf("\n ]}");
}

void report_print_histograms(const struct profile *profile, const struct histograms *histograms,
                             bool is_json)
{
    bool is_list = histograms->list.len > 1;

    if (is_json && histograms->list.len)
        printf(",\n \"%s", is_list ? "histograms\": [" : "histogram\": ");
    VEC_FOR_EACH(histogram, &histograms->list) {
        struct value_type counted = profile->sample_types.items[histogram->value];

        if (is_json && histogram > histograms->list.items)
            printf(", ");
        if (is_json)
            print_json(histogram, profile_string(profile, counted.type));
        else
            print_text(histogram, profile_string(profile, counted.type),
                       profile_string(profile, counted.unit));
    }
    if (is_json && is_list)
        putchar(']');
}

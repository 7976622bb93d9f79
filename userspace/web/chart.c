#include "web/chart.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/levels.h"

struct cell_key {
    uint32_t process;
    uint32_t bucket;
};

struct process_total {
    uint32_t process;
    double amount;
};

struct cell {
    double amount;
    uint32_t reading; /* of a level: it counts only while that is its bucket's last */
};

struct last_reading {
    uint32_t number; /* from 1 */
    int64_t unix_ms;
};

struct chart {
    const struct store_query *query;
    size_t bucket_count;
    double *covered_ns;
    struct intern names; /* each with its NUL */
    VEC(struct process_total) totals;
    struct intern cell_keys; /* most processes are in few buckets */
    VEC(struct cell) cells;
    struct last_reading *last_readings; /* by bucket */
    uint32_t reading_count;
    char *type; /* NULL until an interval comes */
    bool is_count;
    bool is_bytes;
};

static void chart_free(struct chart *chart)
{
    free(chart->covered_ns);
    free(chart->last_readings);
    free(chart->type);
    intern_free(&chart->names);
    VEC_FREE(&chart->totals);
    intern_free(&chart->cell_keys);
    VEC_FREE(&chart->cells);
}

static void add_cost(struct chart *chart, const char *name, size_t bucket, double amount)
{
    struct cell_key key = {intern_add(&chart->names, name, strlen(name) + 1), (uint32_t)bucket};
    uint32_t cell = intern_add(&chart->cell_keys, &key, sizeof(key));

    if (key.process == chart->totals.len)
        VEC_PUSH(&chart->totals, {.process = key.process});
    if (cell == chart->cells.len)
        VEC_PUSH(&chart->cells, {0});
    if (chart->cells.items[cell].reading != chart->reading_count)
        chart->cells.items[cell] = (struct cell){.reading = chart->reading_count};
    chart->totals.items[key.process].amount += amount;
    chart->cells.items[cell].amount += amount;
}

static void add_costs(struct chart *chart, const struct interval_costs *interval, size_t bucket,
                      double scale)
{
    VEC_FOR_EACH(cost, &interval->costs) {
        const struct profile_label *comm =
            profile_find_label(interval->names, cost->labels, "comm");

        add_cost(chart, profile_string(interval->names, comm ? comm->text : 0), bucket,
                 scale * (double)cost->amount);
    }
}

static void add_reading(struct chart *chart, const struct interval_costs *interval, size_t bucket)
{
    int64_t end_ns = profile_value_add(interval->time_ns, interval->duration_ns);

    chart->last_readings[bucket] =
        (struct last_reading){++chart->reading_count, end_ns / (int64_t)NS_PER_MS - 1};
    chart->covered_ns[bucket] += (double)interval->duration_ns;
    add_costs(chart, interval, bucket, NS_PER_MS);
}

static void add_interval(void *context, const struct interval_costs *interval)
{
    struct chart *chart = context;
    double origin_ns = (double)chart->query->from_unix_ns;
    double step_ns = ((double)chart->query->to_unix_ns - origin_ns) / (double)chart->bucket_count;
    double length_ns = (double)MAX(interval->duration_ns, 1);
    double start_ns = (double)interval->time_ns - origin_ns;

    if (!chart->type) {
        chart->type = text_to_utf8(interval->type, strlen(interval->type));
        chart->is_count = strcmp(interval->unit, "nanoseconds") != 0;
        chart->is_bytes = !strcmp(interval->unit, "bytes");
    }
    if (type_is_level(interval->type)) {
        add_reading(chart, interval,
                    (size_t)fmax(0, fmin((start_ns + length_ns) / step_ns,
                                         (double)chart->bucket_count - 1)));
        return;
    }

    double scale = chart->is_count ? NS_PER_MS : 1;

    for (size_t bucket = (size_t)(MAX(start_ns, 0) / step_ns); bucket < chart->bucket_count;
         bucket++) {
        double overlap_ns = MIN(start_ns + length_ns, (double)(bucket + 1) * step_ns) -
                            MAX(start_ns, (double)bucket * step_ns);

        if (overlap_ns < 0)
            break;
        chart->covered_ns[bucket] += overlap_ns;
        add_costs(chart, interval, bucket, scale * overlap_ns / length_ns);
    }
}

static int busier_first(const void *a, const void *b)
{
    const struct process_total *left = a, *right = b;

    return COMPARE(right->amount, left->amount) ?: COMPARE(left->process, right->process);
}

static json_t *milliseconds(const double *times_ns, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(round(times_ns[i] / 1000) / 1000));
    return list;
}

static json_t *series_of(struct chart *chart)
{
    json_t *series = json_array();
    size_t count = MIN(chart->totals.len, CHART_MAX_PROCESSES + 1);
    AUTO_FREE size_t *rows = xcalloc(chart->totals.len + 1, sizeof(*rows));
    AUTO_FREE double *table = xcalloc(count * chart->bucket_count + 1, sizeof(*table));

    VEC_SORT(&chart->totals, busier_first);
    for (size_t i = 0; i < chart->totals.len; i++)
        rows[chart->totals.items[i].process] = MIN(i, CHART_MAX_PROCESSES);
    for (uint32_t i = 0; i < chart->cells.len; i++) {
        const struct cell_key *key = (const void *)intern_get(&chart->cell_keys, i).data;

        if (chart->cells.items[i].reading == chart->last_readings[key->bucket].number)
            table[rows[key->process] * chart->bucket_count + key->bucket] +=
                chart->cells.items[i].amount;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *name = intern_get(&chart->names, chart->totals.items[i].process).data;

        json_array_append_new(
            series,
            json_pack("{s:s?,s:o}", "comm", i < CHART_MAX_PROCESSES ? (const char *)name : NULL,
                      "cpuMs", milliseconds(table + i * chart->bucket_count, chart->bucket_count)));
    }
    return series;
}

struct error *chart_read(const char *folder, const struct store_query *query, size_t bucket_count,
                         json_t **out)
{
    AUTO(chart_free)
    struct chart chart = {
        .query = query,
        .bucket_count = bucket_count,
        .covered_ns = xcalloc(bucket_count, sizeof(double)),
        .last_readings = xcalloc(bucket_count, sizeof(struct last_reading)),
    };

    /* Damage shows as a gap here, and is told with the profile of its range. */
    TRY(store_visit_costs(folder, query, &(struct notice_sink){0}, add_interval, &chart));
    *out = json_pack("{s:o,s:o}", "coveredMs", milliseconds(chart.covered_ns, bucket_count),
                     "series", series_of(&chart));
    if (chart.type && strcmp(chart.type, "cpu") != 0) {
        json_object_set_new(*out, "type", json_string(chart.type));
        json_object_set_new(*out, "isCount", json_boolean(chart.is_count));
    }
    if (chart.is_bytes)
        json_object_set_new(*out, "isBytes", json_true());
    if (chart.reading_count) {
        json_t *times = json_array();

        for (size_t i = 0; i < bucket_count; i++)
            json_array_append_new(times, json_integer(chart.last_readings[i].unix_ms));
        json_object_set_new(*out, "readMs", times);
    }
    return NULL;
}

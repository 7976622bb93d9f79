#include "cli/commands/stat/result.h"

#include <math.h>

#include "base/clock.h"

#define CACHE_RESULT_SHIFT 16

static const struct {
    uint64_t part, whole; /* hardware events */
    double factor;
    const char *unit;
} ratios[] = {
    {PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CPU_CYCLES, 1, "insn per cycle"},
    {PERF_COUNT_HW_BRANCH_MISSES, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 100, "% of branches"},
    {PERF_COUNT_HW_CACHE_MISSES, PERF_COUNT_HW_CACHE_REFERENCES, 100, "% of cache references"},
    {PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, PERF_COUNT_HW_CPU_CYCLES, 100, "% of cycles"},
    {PERF_COUNT_HW_STALLED_CYCLES_BACKEND, PERF_COUNT_HW_CPU_CYCLES, 100, "% of cycles"},
};

void spread_add(struct spread *spread, double value)
{
    double distance = value - spread->mean;

    spread->min = spread->len ? fmin(spread->min, value) : value;
    spread->max = spread->len ? fmax(spread->max, value) : value;
    spread->mean += distance / (double)++spread->len;
    spread->squares += distance * (value - spread->mean);
}

double spread_deviation(const struct spread *spread)
{
    return spread->len > 1 ? sqrt(spread->squares / (double)(spread->len - 1)) : 0;
}

double spread_error_percent(const struct spread *spread)
{
    if (spread->mean <= 0)
        return 0;
    return 100 * spread_deviation(spread) / sqrt((double)spread->len) / spread->mean;
}

void stat_result_add(struct stat_result *result, const struct event_specs *specs,
                     const struct counters *counters, const struct count *counts,
                     uint64_t elapsed_ns)
{
    spread_add(&result->elapsed_ns, (double)elapsed_ns);
    for (size_t i = 0; i < specs->len; i++) {
        if (i == result->rows.len)
            VEC_PUSH(&result->rows, {&specs->items[i], .state = counters_state(counters, i)});

        struct stat_row *row = &result->rows.items[i];

        if (row->state.errnum || !count_is_known(&counts[i]))
            continue;
        spread_add(&row->value, count_estimate(&counts[i]));
        spread_add(&row->raw, (double)counts[i].raw);
        spread_add(&row->share, count_share(&counts[i]));
    }
}

static bool counts_alike(const struct event_spec *a, const struct event_spec *b)
{
    const struct perf_event_attr *left = &a->variants.items[0].attr;
    const struct perf_event_attr *right = &b->variants.items[0].attr;

    /* The upper half of the config names the kind of core. */
    return left->exclude_user == right->exclude_user &&
           left->exclude_kernel == right->exclude_kernel && a->variants.len == b->variants.len &&
           left->config >> 32 == right->config >> 32;
}

static struct stat_rate ratio(const struct stat_result *result, const struct stat_row *part,
                              uint64_t whole_config, double factor, const char *unit)
{
    uint32_t type = part->spec->variants.items[0].attr.type;

    VEC_FOR_EACH(row, &result->rows) {
        if (event_spec_is(row->spec, type, whole_config) && row->value.mean > 0 &&
            counts_alike(row->spec, part->spec))
            return (struct stat_rate){unit, factor * part->value.mean / row->value.mean};
    }
    return (struct stat_rate){0};
}

static struct stat_rate find_ratio(const struct stat_result *result, const struct stat_row *row)
{
    const struct perf_event_attr *attr = &row->spec->variants.items[0].attr;
    uint32_t miss = PERF_COUNT_HW_CACHE_RESULT_MISS << CACHE_RESULT_SHIFT;

    if (attr->type == PERF_TYPE_HW_CACHE && attr->config & miss)
        return ratio(result, row, (uint32_t)attr->config & ~miss, 100, "% of accesses");
    for (size_t i = 0; i < ARRAY_LEN(ratios); i++) {
        if (event_spec_is(row->spec, PERF_TYPE_HARDWARE, ratios[i].part))
            return ratio(result, row, ratios[i].whole, ratios[i].factor, ratios[i].unit);
    }
    return (struct stat_rate){0};
}

static const struct stat_row *find_clock(const struct stat_result *result)
{
    VEC_FOR_EACH(row, &result->rows) {
        if (event_spec_is_clock(row->spec) && row->value.len)
            return row;
    }
    return NULL;
}

struct stat_rate stat_result_rate(const struct stat_result *result, const struct stat_row *row)
{
    const struct stat_row *clock = find_clock(result);
    double value = row->value.mean, elapsed_ns = result->elapsed_ns.mean;

    if (!row->value.len || elapsed_ns <= 0)
        return (struct stat_rate){0};
    if (event_spec_is_clock(row->spec))
        return (struct stat_rate){"CPUs utilized", value / elapsed_ns};

    struct stat_rate rate = find_ratio(result, row);

    if (rate.unit || row->spec->unit || (clock && clock->value.mean <= 0))
        return rate;
    if (!clock)
        return (struct stat_rate){STAT_PER_SECOND " elapsed", value * NS_PER_SECOND / elapsed_ns};
    if (event_spec_is(row->spec, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES))
        return (struct stat_rate){"GHz", value / clock->value.mean};
    return (struct stat_rate){STAT_PER_SECOND, value * NS_PER_SECOND / clock->value.mean};
}

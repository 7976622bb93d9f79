#include "checks.h"
#include "profile_builder.h"

#include "profile/values.h"
#include "web/chart.h"
#include "web/history.h"

#define SECOND_NS INT64_C(1000000000)
#define START_NS (1700000000 * SECOND_NS)
#define HOUR_S 3600 /* longer than a segment */

static const struct store_query everything = {0, INT64_MAX, NULL, NULL, NULL};

static void append(struct profile *profile, int64_t second)
{
    struct store *store = NULL;

    profile->time_ns = START_NS + second * SECOND_NS;
    profile->duration_ns = 10 * SECOND_NS;
    assert_ok(store_open("s", &(struct store_limits){UINT64_MAX, UINT64_MAX},
                         &(const struct notice_sink){0}, &store));
    assert_ok(store_append(store, profile));
    store_close(store);
    profile_free(profile);
}

/* Each hour has 10 new processes, each with a heavy stack and a light one of its own. */
static void store_churn(void)
{
    for (int64_t hour = 0; hour < 4; hour++) {
        struct profile *names = cpu_profile_new();

        add_named(names, "make", "leaf|heavy|main", 100);
        for (int i = 0; i < 10; i++) {
            AUTO_FREE char *stack = xasprintf("leaf|light%d|main", i);

            add_named(names, "make", stack, 1);
        }
        for (uint32_t i = 0; i < 10; i++) {
            struct profile_label labels[] = {
                {.key = profile_add_string(names, "comm"), .text = profile_add_string(names, "cc")},
                {.key = profile_add_string(names, "pid"), .number = 1 + hour * 10 + i},
            };
            struct profile_sample sample = {profile_sample(names, 0).stack,
                                            profile_add_labels(names, labels, 2)};

            profile_add_sample(names, sample, (int64_t[]){5, 5 * PERIOD_NS});
        }
        append(names, hour * HOUR_S);
    }
}

static const char *name_at(const struct profile *profile, uint32_t location)
{
    uint32_t function =
        profile->lines.items[profile->locations.items[location].first_line].function;

    return profile_string(profile, profile_function(profile, function)->name);
}

static void assert_condensed(const struct store_query *query, size_t max_rows, uint32_t rows,
                             int64_t total, int64_t rare, bool has_pids)
{
    AUTO_PROFILE struct profile *profile = NULL;

    assert_ok(history_read_condensed("s", query, max_rows, &profile));
    assert_int_equal(profile_sample_count(profile), rows);
    assert_int_equal(profile_value_total(profile, 0), total);
    assert_int_equal(profile->comments.len, !has_pids + (rare > 0));
    VEC_FOR_EACH(comment, &profile->comments)
        assert_int_equal(strncmp(profile_string(profile, *comment), "warning: ", 9), 0);
    for (uint32_t i = 0; i < rows; i++) {
        struct profile_sample sample = profile_sample(profile, i);
        struct profile_stack stack = profile_stack(profile, sample.stack);

        assert_string_equal(name_at(profile, stack.locations[0]), "leaf");
        assert_int_equal(profile_find_label(profile, sample.labels, "pid") != NULL, has_pids);
        if (!strcmp(name_at(profile, stack.locations[1]), "[rare stacks]"))
            rare -= profile_values(profile, i)[0];
    }
    assert_int_equal(rare, 0);
}

TEST(a_large_range_loses_ids_and_then_rare_callers_but_no_samples)
{
    store_churn();
    assert_condensed(&everything, 51, 51, 640, 0, true);
    assert_condensed(&everything, 50, 12, 640, 0, false);
    assert_condensed(&everything, 12, 12, 640, 0, false);
    assert_condensed(&everything, 5, 3, 640, 40, false);
}

TEST(a_filter_sees_the_ids_that_are_then_dropped)
{
    struct profile_filter *filter = profile_filter_new();

    store_churn();
    assert_ok(profile_filter_add(filter, "pid", "1,2,3,11,12,31"));
    assert_condensed(&(struct store_query){0, INT64_MAX, filter, NULL, NULL}, 1, 1, 30, 0, false);
    profile_filter_free(filter);
}

static void assert_chart(int64_t from_s, int64_t to_s, size_t buckets, const char *expected)
{
    struct store_query query = {START_NS + from_s * SECOND_NS, START_NS + to_s * SECOND_NS, NULL,
                                NULL, NULL};
    json_t *chart = NULL;

    assert_ok(chart_read("s", &query, buckets, &chart));

    AUTO_FREE char *text = json_dumps(chart, JSON_COMPACT);

    json_decref(chart);
    if (!text || !strstr(text, expected))
        fail_msg("no %s in %s", expected, text);
}

TEST(the_chart_spreads_an_interval_over_its_buckets_and_keeps_gaps)
{
    struct profile *first = cpu_profile_new(), *second = cpu_profile_new();
    struct store_span span;

    add_named(first, "a", "f", 4000);
    add_named(first, "b", "f", 8000);
    add_named(second, "a", "g", 2000);
    append(first, 0);
    append(second, 30);
    assert_chart(-5, 35, 4,
                 "{\"coveredMs\":[5000.0,5000.0,0.0,5000.0],\"series\":["
                 "{\"comm\":\"b\",\"cpuMs\":[4.0,4.0,0.0,0.0]},"
                 "{\"comm\":\"a\",\"cpuMs\":[2.0,2.0,0.0,1.0]}]}");
    assert_chart(50, 60, 1, "{\"coveredMs\":[0.0],\"series\":[]}");
    assert_ok(store_read_span("s", &span));
    assert_int_equal(span.from_unix_ns, START_NS);
    assert_int_equal(span.to_unix_ns, START_NS + 40 * SECOND_NS);
}

TEST(the_newest_interval_is_the_one_that_was_written_last)
{
    static const int64_t starts_s[] = {0, INT64_C(30) * 86400, 10};
    struct store_span span;

    for (size_t i = 0; i < ARRAY_LEN(starts_s); i++) {
        struct profile *profile = cpu_profile_new();

        add_named(profile, "a", "f", 1);
        append(profile, starts_s[i]);
    }
    assert_ok(store_read_span("s", &span));
    assert_int_equal(span.to_unix_ns, START_NS + (starts_s[1] + 10) * SECOND_NS);
    assert_int_equal(span.newest_unix_ns, START_NS + 20 * SECOND_NS);
}

TEST(the_chart_sums_the_quietest_processes)
{
    struct profile *profile = cpu_profile_new();

    for (int64_t i = 1; i <= CHART_MAX_PROCESSES + 3; i++)
        add_named(profile, (char[]){(char)('a' + i), 0}, "f", 1000 * i);
    append(profile, 0);
    assert_chart(0, 10, 1, "[4.0]},{\"comm\":null,\"cpuMs\":[6.0]}]");
}

/* The first of `types`, which ends in NULL, is the default. Each has `value`. */
static void append_mode(const char *const *types, int64_t value, int64_t second)
{
    struct profile *profile = profile_new();
    uint32_t location = profile_add_location(profile, 0, 0, FRAME_NATIVE);

    for (; *types; types++)
        VEC_PUSH(&profile->sample_types,
                 {profile_add_string(profile, *types), profile_add_string(profile, "count")});
    profile->default_sample_type = profile->sample_types.items[0].type;
    profile_set_name(profile, location, "f");
    profile_add_sample(profile,
                       (struct profile_sample){profile_add_stack(profile, &location, 1),
                                               profile_add_labels(profile, NULL, 0)},
                       (int64_t[]){value, value});
    append(profile, second);
}

static void assert_selected(const char *type, size_t width, int64_t total, size_t warnings)
{
    AUTO_PROFILE struct profile *profile = NULL;

    assert_ok(history_read("s", &(struct store_query){0, INT64_MAX, NULL, type, NULL}, &profile));
    assert_int_equal(profile->sample_types.len, width);
    assert_int_equal(profile_value_total(profile, 0), total);
    assert_int_equal(profile->comments.len, warnings);
}

TEST(a_store_of_several_modes_gives_the_newest_or_the_one_asked_for)
{
    struct profile *cpu = cpu_profile_new(), *none = NULL;

    add_named(cpu, "a", "f", 4000);
    append(cpu, 0);
    append_mode((const char *[]){"hits", "arg", NULL}, 1, 10);
    append_mode((const char *[]){"hits", NULL}, 20, 20);
    append_mode((const char *[]){"hits", "arg", NULL}, 300, 30);
    assert_selected(NULL, 2, 301, 2);
    assert_selected("hits", 1, 321, 0);
    assert_selected("arg", 2, 301, 0);
    assert_selected("cpu", 2, 4000, 0);
    assert_selected("samples", 2, 4000, 0);
    assert_fails(history_read("s", &(struct store_query){0, INT64_MAX, NULL, "wall", NULL}, &none),
                 "no sample type is called 'wall' in that range: it has hits, cpu");
    assert_chart(0, 40, 4,
                 "{\"coveredMs\":[0.0,10000.0,10000.0,10000.0],\"series\":[{\"comm\":\"\","
                 "\"cpuMs\":[0.0,1.0,20.0,300.0]}],\"type\":\"hits\",\"isCount\":true}");
    assert_chart(0, 10, 1, "\"cpuMs\":[4.0]}]}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_large_range_loses_ids_and_then_rare_callers_but_no_samples),
        IN_SCRATCH(a_filter_sees_the_ids_that_are_then_dropped),
        IN_SCRATCH(the_chart_spreads_an_interval_over_its_buckets_and_keeps_gaps),
        IN_SCRATCH(the_newest_interval_is_the_one_that_was_written_last),
        IN_SCRATCH(the_chart_sums_the_quietest_processes),
        IN_SCRATCH(a_store_of_several_modes_gives_the_newest_or_the_one_asked_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Only like is added to like: rates, modes and probes. */
#include "checks.h"
#include "profile/sample_types.h"
#include "profile/sum.h"
#include "profile/values.h"
#include "profile_builder.h"
#include "report/histogram.h"
#include "store/store.h"

#define SECOND_NS INT64_C(1000000000)
#define AUTO_SUM AUTO(profile_sum_free)

static const struct notice_sink silent = {0};

/* `types` is such as "samples,cpu", and the last is the period's. Each sample is `period` of the
 * types that follow the first. */
static struct profile *profile_of(const char *types, int64_t period, const char *function,
                                  int64_t count)
{
    struct profile *profile = profile_new();
    AUTO_FREE char *copy = xstrdup(types);
    uint32_t location = profile_add_location(profile, 0, 0, FRAME_NATIVE);

    for (char *rest = copy; rest;)
        profile_add_sample_type(profile, strsep(&rest, ","), "unit");
    if (period)
        profile->period_type = profile->sample_types.items[profile->sample_types.len - 1];
    profile->period = period;
    profile_set_name(profile, location, function);
    profile_add_sample(profile,
                       (struct profile_sample){profile_add_stack(profile, &location, 1), 0},
                       (int64_t[]){count, count * period, count * period, count * period});
    return profile;
}

static struct error *add(struct profile_sum *sum, struct profile *profile)
{
    AUTO_PROFILE struct profile *owned = profile;

    sum->merger = sum->merger ?: profile_merger_new(NULL);
    return profile_sum_add(sum, "file", owned);
}

static void assert_sum(struct profile_sum *sum, const char *types, const char *shown)
{
    AUTO_PROFILE struct profile *profile = NULL;

    profile_sum_take(sum, &silent, &profile);

    AUTO_FREE char *text = sample_types_text(profile);
    size_t index = profile_default_index(profile);

    assert_string_equal(text, types);
    assert_string_equal(profile_string(profile, profile->sample_types.items[index].type), shown);
}

TEST(equal_times_get_equal_values_at_any_two_rates)
{
    for (uint64_t seed = 7, round = 0; round < 500; round++) {
        int64_t a = 1 + (int64_t)(random_next(&seed) % 1000);
        int64_t b = round % 5 ? 1 + (int64_t)(random_next(&seed) % 1000) : a;
        AUTO_SUM struct profile_sum sum = {0};
        AUTO_PROFILE struct profile *both = NULL;

        assert_ok(add(&sum, profile_of("samples,cpu", SECOND_NS / a, "a", 4 * a)));
        assert_ok(add(&sum, profile_of("samples,cpu", SECOND_NS / b, "b", 4 * b)));
        profile_sum_take(&sum, &silent, &both);

        size_t shown = profile_default_index(both);

        assert_int_equal(shown, a != b);
        assert_float_equal((double)profile_values(both, 0)[shown] /
                               (double)profile_value_total(both, shown),
                           0.5, 1e-5);
    }
}

static struct profile *counts_with_period(int64_t period, const char *function)
{
    struct profile *profile = profile_of("samples", period, function, 10);

    profile->period_type.type = profile_add_string(profile, "cpu");
    return profile;
}

TEST(counts_with_only_a_period_become_time_where_the_periods_differ)
{
    AUTO_SUM struct profile_sum same = {0};
    AUTO_SUM struct profile_sum different = {0};

    assert_ok(add(&same, counts_with_period(100, "a")));
    assert_ok(add(&same, counts_with_period(100, "b")));
    assert_sum(&same, "samples/unit", "samples");
    assert_ok(add(&different, counts_with_period(100, "a")));
    assert_ok(add(&different, counts_with_period(900, "b")));
    assert_sum(&different, "samples/unit, cpu/unit", "cpu");
}

TEST(bare_counts_are_not_added_to_two_rates_in_any_order)
{
    for (int bare = 0; bare < 3; bare++) {
        AUTO_SUM struct profile_sum sum = {0};

        for (int i = 0; i < 3; i++) {
            struct profile *profile = i == bare
                                          ? profile_of("samples", 0, "f", 1)
                                          : profile_of("samples,cpu", 100 << i, i ? "g" : "h", 1);

            if (i < 2)
                assert_ok(add(&sum, profile));
            else
                assert_fails(add(&sum, profile), "different rates");
        }
    }
}

TEST(counts_of_two_modes_are_not_added)
{
    AUTO_SUM struct profile_sum wall = {0};
    AUTO_SUM struct profile_sum waits = {0};
    AUTO_SUM struct profile_sum faults = {0};

    assert_ok(add(&wall, profile_of("samples,cpu", 100, "a", 1)));
    assert_ok(add(&wall, profile_of("samples,cpu,off_cpu,wall", 100, "b", 1)));
    assert_sum(&wall, "cpu/unit", "cpu");
    assert_ok(add(&waits, profile_of("samples,off_cpu", 1, "a", 1)));
    assert_fails(add(&waits, profile_of("samples", 0, "b", 1)), "measures off_cpu");
    assert_ok(add(&faults, profile_of("samples", 0, "b", 1)));
    assert_fails(add(&faults, profile_of("samples,page-faults", 1, "a", 1)),
                 "measures page-faults");
}

/* As an agent stored it before hits had the label `probe`. */
static void store_unlabelled_hits(const char *function, int64_t argument, int64_t second)
{
    AUTO_PROFILE struct profile *profile = profile_new();
    struct profile_mapping mapping = {.path = profile_add_string(profile, "/app")};
    uint32_t leaf =
        profile_add_location(profile, profile_add_mapping(profile, &mapping), 0, FRAME_NATIVE);
    struct profile_label label = {.key = profile_add_string(profile, "arg"), .number = argument};
    struct profile_sample sample = {profile_add_stack(profile, &leaf, 1),
                                    profile_add_labels(profile, &label, 1)};
    struct store *store = NULL;

    profile_add_sample_type(profile, "hits", "count");
    profile_add_sample_type(profile, "arg", "count");
    profile->period_type = profile->sample_types.items[0];
    profile->period = 1;
    profile->time_ns = second * SECOND_NS;
    profile->duration_ns = SECOND_NS;
    profile_set_name(profile, leaf, function);
    profile_add_sample(profile, sample, (int64_t[]){10, 10 * argument});
    assert_ok(store_open("s", &(struct store_limits){UINT64_MAX, UINT64_MAX}, &silent, &store));
    assert_ok(store_append(store, profile));
    store_close(store);
}

TEST(stored_hits_without_a_label_go_by_their_leaf)
{
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO(histograms_free) struct histograms histograms = {0};

    store_unlabelled_hits("alloc", 24, 1700000000);
    store_unlabelled_hits("send", 5000, 1700000001);
    store_unlabelled_hits("alloc", 32, 1700000002);
    assert_ok(
        store_query("s", &(struct store_query){0, INT64_MAX, NULL, NULL, NULL}, &silent, &profile));
    histograms_build(profile, "arg", 0, &histograms);
    assert_int_equal(histograms.list.len, 2);
    assert_string_equal(histograms.list.items[0].probe, "/app:alloc");
    assert_int_equal(histograms.list.items[0].sum, 560);
    assert_string_equal(histograms.list.items[1].probe, "/app:send");
    assert_int_equal(histograms.list.items[1].sum, 50000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_times_get_equal_values_at_any_two_rates),
        cmocka_unit_test(counts_with_only_a_period_become_time_where_the_periods_differ),
        cmocka_unit_test(bare_counts_are_not_added_to_two_rates_in_any_order),
        cmocka_unit_test(counts_of_two_modes_are_not_added),
        IN_SCRATCH(stored_hits_without_a_label_go_by_their_leaf),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

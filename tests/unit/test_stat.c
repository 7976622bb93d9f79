#include "checks.h"

#include <math.h>

#include "cli/commands/stat/print.h"

static struct count sum_of(const struct reading *places, size_t len)
{
    struct count count = {0};

    for (size_t i = 0; i < len; i++)
        count_add(&count, places[i]);
    return count;
}

static void assert_near(double value, double expected)
{
    if (fabs(value - expected) > 1e-6)
        fail_msg("%f is not %f", value, expected);
}

TEST(each_cpu_is_scaled_by_its_own_share)
{
    struct count count = sum_of((struct reading[]){{100, 1000, 250}, {30, 1000, 1000}}, 2);

    assert_int_equal(count.raw, 130);
    assert_near(count_estimate(&count), 430);
    assert_near(count_share(&count), 0.625);
}

TEST(a_place_that_never_had_a_counter_is_estimated_from_the_others)
{
    struct count some = sum_of((struct reading[]){{100, 1000, 500}, {0, 3000, 0}}, 2);
    struct count none = sum_of((struct reading[]){{0, 1000, 0}}, 1);
    struct count asleep = sum_of((struct reading[]){{0, 0, 0}}, 1);

    assert_near(count_estimate(&some), 800);
    assert_false(count_is_known(&none));
    assert_true(count_is_known(&asleep));
    assert_near(count_estimate(&asleep), 0);
}

TEST(two_kinds_of_core_are_added_and_not_taken_for_sharing)
{
    struct reading thread = {0};

    reading_join(&thread, (struct reading){900, 1000, 700});
    reading_join(&thread, (struct reading){100, 1000, 300});

    struct count count = sum_of(&thread, 1);

    assert_near(count_estimate(&count), 1000);
    assert_near(count_share(&count), 1);
}

TEST(the_spread_is_the_standard_error_of_the_mean)
{
    struct spread spread = {0};

    for (int value = 90; value <= 110; value += 10)
        spread_add(&spread, value);
    assert_near(spread.mean, 100);
    assert_near(spread.min, 90);
    assert_near(spread.max, 110);
    assert_near(spread_deviation(&spread), 10);
    assert_near(spread_error_percent(&spread), 10 / sqrt(3));
}

TEST(the_table_shows_rates_and_scaling)
{
    static const double values[] = {5e8, 1.5e9, 3e9, 4e8, 1e7, 1000, 50, 7};
    static const char *const expected[] = {
        "500.00 msec task-clock",
        "0.500 CPUs utilized",
        "3.000 GHz",
        "2.000 insn per cycle",
        "800.000 M/sec",
        "2.500 % of branches",
        "5.000 % of accesses",
        "3,000,000,000",
        "(scaled from 25.0%)",
        "14.000 /sec", /* no cycles were counted in user mode alone */
        "1.000000 seconds elapsed",
    };
    AUTO_EVENT_SPECS struct event_specs specs = {0};
    AUTO_STAT_RESULT struct stat_result result = {0};
    AUTO_BYTES struct bytes text = {0};

    assert_ok(event_specs_parse("no-sysfs",
                                "task-clock,cycles,instructions,branches,branch-misses,"
                                "L1-dcache-loads,L1-dcache-load-misses,instructions:u",
                                &specs));
    spread_add(&result.elapsed_ns, 1e9);
    for (size_t i = 0; i < ARRAY_LEN(values); i++) {
        VEC_PUSH(&result.rows, {.spec = &specs.items[i]});
        spread_add(&result.rows.items[i].value, values[i]);
        spread_add(&result.rows.items[i].share, i == 1 ? 0.25 : 1);
    }
    stat_print_table(&result, "it", &text);
    VEC_PUSH(&text, '\0');
    for (size_t i = 0; i < ARRAY_LEN(expected); i++) {
        if (!strstr((const char *)text.items, expected[i]))
            fail_msg("no %s in %s", expected[i], text.items);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cpu_is_scaled_by_its_own_share),
        cmocka_unit_test(a_place_that_never_had_a_counter_is_estimated_from_the_others),
        cmocka_unit_test(two_kinds_of_core_are_added_and_not_taken_for_sharing),
        cmocka_unit_test(the_spread_is_the_standard_error_of_the_mean),
        cmocka_unit_test(the_table_shows_rates_and_scaling),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

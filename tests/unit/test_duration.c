#include "checks.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/duration.h"

static uint64_t parsed(const char *text)
{
    uint64_t ns = 0;

    assert_ok(duration_parse(text, &ns));
    return ns;
}

TEST(units_fractions_and_sums_are_exact)
{
    assert_int_equal(parsed("30"), 30 * NS_PER_SECOND);
    assert_int_equal(parsed("0.3"), 300 * NS_PER_MS);
    assert_int_equal(parsed(".5s"), 500 * NS_PER_MS);
    assert_int_equal(parsed("500ms"), 500 * NS_PER_MS);
    assert_int_equal(parsed("250us"), 250000);
    assert_int_equal(parsed("1.5m"), 90 * NS_PER_SECOND);
    assert_int_equal(parsed("1h30m"), 5400 * NS_PER_SECOND);
    assert_int_equal(parsed("7d"), 604800 * NS_PER_SECOND);
}

TEST(what_is_no_time_is_refused)
{
    static const char *const texts[] = {"",    ".",   "s",    "-1",   "+1",    "1e3", "nan",
                                        "inf", "5 s", "0x10", "1m30", "1.2.3", "5M",  "1,5"};
    uint64_t ns;

    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_fails(duration_parse(texts[i], &ns), "expected a time");
    assert_fails(duration_parse("0", &ns), "above zero");
    assert_fails(duration_parse("0.0000000001", &ns), "above zero");
    assert_fails(duration_parse("3650d1s", &ns), "limit");
    assert_fails(duration_parse("340282366920938463463374607431768211457d", &ns), "limit");
}

TEST(any_number_of_milliseconds_reads_the_same_as_seconds)
{
    uint64_t seed = 1;

    for (int i = 0; i < 1000; i++) {
        uint64_t ms = random_next(&seed) % 100000000 + 1;
        AUTO_FREE char *text = xasprintf("%" PRIu64 ".%03" PRIu64, ms / 1000, ms % 1000);

        assert_int_equal(parsed(text), ms * NS_PER_MS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(units_fractions_and_sums_are_exact),
        cmocka_unit_test(what_is_no_time_is_refused),
        cmocka_unit_test(any_number_of_milliseconds_reads_the_same_as_seconds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

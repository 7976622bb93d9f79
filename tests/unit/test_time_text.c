#include "checks.h"

#include "base/time_text.h"

#define SECOND_NS INT64_C(1000000000)
#define NOW_S INT64_C(1782907200) /* 2026-07-01T12:00:00Z, or 14:00 in the zone below */
#define ZONE "CET-1CEST,M3.5.0,M10.5.0/3"

static int64_t parsed_ns(const char *text)
{
    int64_t ns = 0;

    assert_ok(time_text_parse(text, NOW_S * SECOND_NS, &ns));
    return ns;
}

TEST(each_form_gives_its_time)
{
    const struct {
        const char *text;
        int64_t ago_s;
    } cases[] = {
        {"now", 0},
        {"-15m", 900},
        {"now-1h30m", 5400},
        {"1782907100", 100},
        {"2026-07-01T12:00:00Z", 0},
        {"2026-07-01t06:30:00-05:30", 0},
        {"2026-07-01T13:00:00 01:00", 0},
        {"2026-07-01 13:59", 60},
        {"2026-07-01", 14 * 3600},
        {"2026-01-01 13:00", 181 * 86400},
        {"3:00", 11 * 3600},
        {"14:00:01", 86399},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(parsed_ns(cases[i].text), (NOW_S - cases[i].ago_s) * SECOND_NS);
    assert_int_equal(parsed_ns("1970-01-01T00:00:01.2500000009Z"), 1250000000);
}

TEST(what_is_no_time_is_refused)
{
    const char *texts[] = {
        "",           "15m",        "nowish", "24:00",       "3:1",
        "2026-02-30", "2026-00-01", "1 ",     "2026-07-01T", "2026-07-01T12:00+2",
        ":",          "0310"};
    int64_t ns;

    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_fails(time_text_parse(texts[i], 0, &ns), "expected a time");
    assert_fails(time_text_parse("99999999999999999999", 0, &ns), "outside the years");
    assert_fails(time_text_parse("9999-01-01", 0, &ns), "outside the years");
}

TEST(a_range_may_end_at_a_time_of_day_that_is_still_to_come)
{
    int64_t from_ns = parsed_ns("13:58");

    assert_int_equal(time_text_range_end("14:03", from_ns, parsed_ns("14:03")) - from_ns,
                     300 * SECOND_NS);
    assert_int_equal(time_text_range_end("13:59", from_ns, parsed_ns("13:59")) - from_ns,
                     60 * SECOND_NS);
    assert_true(time_text_range_end("-1h", from_ns, parsed_ns("-1h")) < from_ns);
}

TEST(a_formatted_time_reads_back)
{
    uint64_t seed = 1;

    for (int i = 0; i < 500; i++) {
        int64_t ns = (int64_t)(random_next(&seed) % 4000000000) * SECOND_NS;
        AUTO_FREE char *text = time_text_format(ns);

        assert_int_equal(parsed_ns(text), ns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_gives_its_time),
        cmocka_unit_test(what_is_no_time_is_refused),
        cmocka_unit_test(a_range_may_end_at_a_time_of_day_that_is_still_to_come),
        cmocka_unit_test(a_formatted_time_reads_back),
    };

    setenv("TZ", ZONE, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

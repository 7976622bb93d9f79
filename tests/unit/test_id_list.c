#include "checks.h"

#include "base/id_list.h"

TEST(random_ranges_hold_exactly_their_numbers)
{
    uint64_t seed = 5;

    for (int step = 0; step < 500; step++) {
        uint32_t first = random_next(&seed) % 50, last = first + random_next(&seed) % 10;
        uint32_t single = random_next(&seed) % 60;
        AUTO_FREE char *text = xasprintf(" %u-%u, %u\r\n", first, last, single);
        AUTO_VEC struct id_list list = {0};

        assert_ok(id_list_parse(text, 60, &list));
        for (uint32_t id = 0; id <= 60; id++)
            assert_int_equal(id_list_has(&list, id), id == single || (id >= first && id <= last));
    }
}

TEST(a_bad_list_says_why)
{
    static const char *const cases[][2] = {
        {"", "expected"},
        {"1,", "expected"},
        {"-1", "expected"},
        {"1 2", "expected"},
        {"0x1", "expected"},
        {"3-1", "backwards"},
        {"0-4294967295", "more than"},
        {"99999999999999999999999", "above the limit"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_VEC struct id_list list = {0};

        assert_fails(id_list_parse(cases[i][0], UINT32_MAX, &list), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_ranges_hold_exactly_their_numbers),
        cmocka_unit_test(a_bad_list_says_why),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "checks.h"

#include "profile_builder.h"
#include "report/hottest.h"

TEST(functions_rank_by_self_and_recursion_counts_once)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    struct hot_function top[2];
    int64_t sum;

    assert_int_equal(hottest_functions(profile, top, 2, &sum), 0);
    add_named(profile, "a", "walk|walk|main", 3);
    add_named(profile, "a", "hash|walk|main", 2);
    add_named(profile, "b", "hash|main", 4);
    add_named(profile, "a", "main", 1);
    assert_int_equal(hottest_functions(profile, top, 2, &sum), 2);
    assert_int_equal(sum, 10);
    assert_string_equal(top[0].name, "hash");
    assert_int_equal(top[0].self, 6);
    assert_string_equal(top[1].name, "walk");
    assert_int_equal(top[1].self, 3);
    assert_int_equal(top[1].total, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_rank_by_self_and_recursion_counts_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

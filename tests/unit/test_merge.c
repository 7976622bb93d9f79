#include "random_profile.h"

#include "profile/merge.h"

static struct profile *merge(const struct profile_filter *filter, const struct profile *first,
                             const struct profile *second)
{
    struct profile_merger *merger = profile_merger_new(filter);

    assert_ok(profile_merger_add(merger, first));
    if (second)
        assert_ok(profile_merger_add(merger, second));

    struct profile *sum = profile_merger_take(merger);

    profile_merger_free(merger);
    return sum;
}

TEST(a_sum_holds_all_of_both)
{
    for (uint64_t seed = 1; seed < 50; seed++) {
        AUTO_PROFILE struct profile *a = random_profile(seed, 60);
        AUTO_PROFILE struct profile *b = random_profile(seed + 100, 60);

        a->time_ns = 50, a->duration_ns = 10;
        b->time_ns = 20, b->duration_ns = 5;

        AUTO_PROFILE struct profile *sum = merge(NULL, a, b);

        assert_int_equal(digest_of(sum), digest_of(a) + digest_of(b));
        assert_int_equal(sum->mappings.len, 3);
        assert_in_range(sum->locations.len, 1, 300);
        assert_int_equal(sum->time_ns, 20);
        assert_int_equal(sum->duration_ns, 15);
    }
}

TEST(other_sample_types_are_refused)
{
    AUTO_PROFILE struct profile *cpu = random_profile(1, 1);
    AUTO_PROFILE struct profile *wall = random_profile(1, 1);
    struct profile_merger *merger = profile_merger_new(NULL);

    wall->sample_types.items[1].type = profile_add_string(wall, "wall");
    assert_ok(profile_merger_add(merger, cpu));
    assert_fails(profile_merger_add(merger, wall), "wall/nanoseconds");
    profile_merger_free(merger);
}

TEST(filters_of_one_kind_widen_and_of_two_kinds_narrow)
{
    const struct {
        const char *terms[4];
        int64_t total;
    } cases[] = {
        {{"focus", "^parse$"}, 1 + 4},
        {{"focus", "read", "focus", "send"}, 1 + 2},
        {{"ignore", "read"}, 2 + 4 + 8},
        {{"focus", "parse", "ignore", "read"}, 4},
        {{"comm", "^ng"}, 1 + 2},
        {{"comm", "^ng", "focus", "parse"}, 1},
        {{"pid", "0,7"}, 15},
        {{"pid", "7"}, 0},
        {{"label", "comm=ng"}, 0},
        {{"label", "comm=php", "label", "comm=sh"}, 4 + 8},
        {{"label", "comm=php", "label", "pid=0"}, 4},
        {{"label", "comm=php", "label", "pid=1"}, 0},
        {{"label", "pod="}, 15},
    };
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    add_named(profile, "nginx", "read|parse|main", 1);
    add_named(profile, "nginx", "send|main", 2);
    add_named(profile, "php", "parse|main", 4);
    add_named(profile, "sh", "main", 8);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct profile_filter *filter = profile_filter_new();

        for (size_t term = 0; term < 4 && cases[i].terms[term]; term += 2)
            assert_ok(profile_filter_add(filter, cases[i].terms[term], cases[i].terms[term + 1]));

        AUTO_PROFILE struct profile *kept = merge(filter, profile, NULL);

        assert_int_equal(total_of(kept), cases[i].total);
        profile_filter_free(filter);
    }
}

TEST(bad_and_costly_filters_are_refused)
{
    struct profile_filter *filter = profile_filter_new();

    assert_fails(profile_filter_add(filter, "colour", "red"), "no such filter");
    assert_fails(profile_filter_add(filter, "label", "pod"), "KEY=VALUE");
    assert_fails(profile_filter_add(filter, "pid", "x"), "expected numbers");
    assert_fails(profile_filter_add(filter, "focus", "("), "not a regular expression");
    assert_fails(profile_filter_add(filter, "focus", "a{"), "not a regular expression");
    assert_fails(profile_filter_add(filter, "focus", "[["), "not a regular expression");
    assert_fails(profile_filter_add(filter, "focus", "((a{255}){255}){255}"), "too complex");
    assert_ok(profile_filter_add(filter, "focus", "^(std::|_Z)[][:alnum:]*(]+.*?x{2,8}(ab?)*\\b$"));
    profile_filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sum_holds_all_of_both),
        cmocka_unit_test(other_sample_types_are_refused),
        cmocka_unit_test(filters_of_one_kind_widen_and_of_two_kinds_narrow),
        cmocka_unit_test(bad_and_costly_filters_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

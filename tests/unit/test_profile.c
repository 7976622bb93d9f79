#include "checks.h"

#include "profile_builder.h"

TEST(equal_samples_add_up)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    uint32_t location = profile_add_location(profile, 0, 1, FRAME_NATIVE);

    add_counted(profile, "a", &location, 1, 2);
    add_counted(profile, "b", &location, 1, 7);
    assert_int_equal(add_counted(profile, "a", &location, 1, 3), 0);
    assert_int_equal(profile_sample_count(profile), 2);
    assert_int_equal(profile_values(profile, 0)[1], 5 * PERIOD_NS);
    assert_ok(profile_check(profile));
}

TEST(the_order_of_labels_does_not_matter)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    struct profile_label labels[] = {{.key = 1}, {.key = 2}, {.key = 1, .padding = 9}};

    assert_int_equal(profile_add_labels(profile, labels, 2),
                     profile_add_labels(profile, labels + 1, 2));
    assert_ok(profile_check(profile));
    profile_add_labels(profile, &(struct profile_label){.number = 1}, 1);
    assert_fails(profile_check(profile), "a key is empty");
}

TEST(half_a_character_is_replaced)
{
    AUTO_PROFILE struct profile *profile = profile_new();

    assert_string_equal(profile_string(profile, profile_add_string(profile, "a\xc3")),
                        "a\xef\xbf\xbd");
}

TEST(the_check_finds_a_dangling_location)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    add_counted(profile, "a", (uint32_t[]){4}, 1, 1);
    assert_fails(profile_check(profile), "stack 0: location 4 does not exist");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_samples_add_up),
        cmocka_unit_test(the_order_of_labels_does_not_matter),
        cmocka_unit_test(half_a_character_is_replaced),
        cmocka_unit_test(the_check_finds_a_dangling_location),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "checks.h"
#include "profile/relabel.h"

/* `zone` may be NULL. */
static uint32_t add_sample(struct profile *profile, const char *zone, int64_t count)
{
    uint32_t location = 0;
    struct profile_label label = {.key = profile_add_string(profile, "zone")};
    struct profile_sample sample = {.stack = profile_add_stack(profile, &location, 1)};

    label.text = profile_add_string(profile, zone ? zone : "");
    sample.labels = profile_add_labels(profile, &label, zone ? 1 : 0);
    return profile_add_sample(profile, sample, &count);
}

static const char *zone_of(const struct profile *profile, uint32_t sample)
{
    uint32_t labels = profile_sample(profile, sample).labels;

    assert_int_equal(profile_labels(profile, labels).len, 1);
    return profile_string(profile, profile_find_label(profile, labels, "zone")->text);
}

TEST(old_values_stay_and_samples_that_become_equal_merge)
{
    AUTO_PROFILE struct profile *profile = profile_new();
    AUTO(pairs_free) struct pairs labels = {0};

    VEC_PUSH(&profile->sample_types, (struct value_type){profile_add_string(profile, "samples"),
                                                         profile_add_string(profile, "count")});
    profile_add_location(profile, 0, 1, FRAME_NATIVE);
    add_sample(profile, NULL, 1);
    add_sample(profile, "east", 2);
    VEC_PUSH(&profile->moments, (struct profile_moment){.sample = add_sample(profile, "west", 4)});
    pairs_set(&labels, "zone", "east");
    pairs_set(&labels, "empty", "");
    profile_label_all(profile, &labels);

    assert_ok(profile_check(profile));
    assert_int_equal(profile_sample_count(profile), 2);
    assert_string_equal(zone_of(profile, 0), "east");
    assert_int_equal(*profile_values(profile, 0), 3);
    assert_string_equal(zone_of(profile, 1), "west");
    assert_int_equal(*profile_values(profile, 1), 4);
    assert_int_equal(profile->moments.items[0].sample, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(old_values_stay_and_samples_that_become_equal_merge),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

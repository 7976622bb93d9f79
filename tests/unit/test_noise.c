/* The noise of measured times, of exact counts and of mixed rates. */
#include "checks.h"

#include "profile_builder.h"
#include "report/difference.h"

#define MS INT64_C(1000000)

static const struct table_keys by_symbol = {.items = {{.kind = TABLE_KEY_SYMBOL}}, .len = 1};

/* A list of these ends with a zeroed one. */
struct part {
    const char *function;
    const char *state;
    int tid;
    int64_t count;
    int64_t ms;
};

static struct profile *profile_of_types(const char *const *types, int64_t period)
{
    struct profile *profile = profile_new();

    for (; *types; types++)
        profile_add_sample_type(profile, *types, "count");
    profile->period_type = profile->sample_types.items[profile->sample_types.len - 1];
    profile->period = period;
    return profile;
}

static void add_part(struct profile *profile, const struct part *part, const int64_t *values)
{
    uint32_t location = profile_add_location(profile, 0, 0, FRAME_NATIVE);
    struct profile_label labels[] = {
        {.key = profile_add_string(profile, "tid"), .number = part->tid},
        {.key = profile_add_string(profile, "state"),
         .text = profile_add_string(profile, part->state)},
    };

    profile_set_name(profile, location, part->function);
    profile_add_sample(profile,
                       (struct profile_sample){profile_add_stack(profile, &location, 1),
                                               profile_add_labels(profile, labels, 2)},
                       values);
}

static struct profile *wall_profile(int64_t duration_ms, const struct part *parts)
{
    struct profile *profile =
        profile_of_types((const char *[]){"samples", "cpu", "off_cpu", "wall", NULL}, 10 * MS);

    profile->duration_ns = duration_ms * MS;
    for (; parts->function; parts++) {
        int64_t ns = parts->ms * MS, cpu_ns = strcmp(parts->state, "running") ? 0 : ns;

        add_part(profile, parts, (int64_t[]){parts->count, cpu_ns, ns - cpu_ns, ns});
    }
    return profile;
}

#define WALL(duration_ms, ...) wall_profile(duration_ms, (const struct part[]){__VA_ARGS__, {0}})

/* Compares the last sample type. A `function` of NULL gives the sum. */
static struct change change_of(const struct profile *before, const struct profile *after,
                               bool is_raw, const char *function)
{
    size_t value = before->sample_types.len - 1;
    struct difference_request request = {{before, after}, {value, value}, &by_symbol, is_raw};
    AUTO_DIFFERENCE struct difference difference = {0};

    difference_build(&request, &difference);
    assert_true(difference.is_tested);
    VEC_FOR_EACH(row, &difference.rows) {
        if (function && !strcmp(row->cells[0], function))
            return row->self;
    }
    assert_null(function);
    return difference.sum;
}

TEST(one_long_wait_is_a_measurement_and_not_one_sample)
{
    AUTO_PROFILE struct profile *before =
        WALL(3000, {"fetch", "sleeping", 1, 1, 200}, {"idle", "sleeping", 2, 1, 3000});
    AUTO_PROFILE struct profile *again =
        WALL(3000, {"fetch", "sleeping", 1, 1, 208}, {"idle", "sleeping", 2, 1, 3000});
    AUTO_PROFILE struct profile *longer =
        WALL(3000, {"fetch", "sleeping", 1, 1, 260}, {"idle", "sleeping", 2, 1, 3000});

    for (int is_raw = 0; is_raw < 2; is_raw++) {
        assert_true(change_of(before, again, is_raw, "fetch").is_noise);
        assert_false(change_of(before, longer, is_raw, "fetch").is_noise);
        assert_false(change_of(longer, before, is_raw, "fetch").is_noise);
    }
}

static struct profile *waits_profile(int64_t period, int64_t fetch_ms)
{
    struct profile *profile =
        profile_of_types((const char *[]){"samples", "off_cpu", NULL}, period);

    add_part(profile, &(struct part){"fetch", "sleeping", 1, 0, 0},
             (int64_t[]){fetch_ms / 10, fetch_ms * MS});
    add_part(profile, &(struct part){"idle", "sleeping", 2, 0, 0}, (int64_t[]){1, 9000 * MS});
    return profile;
}

TEST(sampled_waits_have_the_noise_of_samples)
{
    for (int is_sampled = 0; is_sampled < 2; is_sampled++) {
        int64_t period = is_sampled ? 10 * MS : 1;
        AUTO_PROFILE struct profile *before = waits_profile(period, 1000);
        AUTO_PROFILE struct profile *again = waits_profile(period, 1200);
        AUTO_PROFILE struct profile *longer = waits_profile(period, 3000);

        assert_int_equal(change_of(before, again, true, "fetch").is_noise, is_sampled);
        assert_false(change_of(before, longer, true, "fetch").is_noise);
    }
}

static struct profile *heavy_samples(const char *state, int64_t count, int64_t weight_ms)
{
    struct profile *profile =
        profile_of_types((const char *[]){"samples", "off_cpu", NULL}, 10 * MS);

    add_part(profile, &(struct part){"fetch", state, 1, 0, 0},
             (int64_t[]){count, count * weight_ms * MS});
    return profile;
}

/* Four samples against eight is chance. Four measured waits against eight is not. */
TEST(a_sample_that_stands_for_many_waits_is_uncertain_by_all_its_weight)
{
    static const struct {
        const char *state;
        int64_t weight_ms;
        bool is_noise;
    } cases[] = {{"sleeping", 200, true}, {"runnable", 500, true}, {"sleeping", 500, false}};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROFILE struct profile *before = heavy_samples(cases[i].state, 4, cases[i].weight_ms);
        AUTO_PROFILE struct profile *after = heavy_samples(cases[i].state, 8, cases[i].weight_ms);

        assert_int_equal(change_of(before, after, true, "fetch").is_noise, cases[i].is_noise);
    }
}

TEST(ticks_beside_waits_keep_the_noise_of_samples)
{
    AUTO_PROFILE struct profile *before =
        WALL(9000, {"parse", "running", 1, 20, 200}, {"idle", "sleeping", 2, 9000, 9000});
    AUTO_PROFILE struct profile *again =
        WALL(9000, {"parse", "running", 1, 30, 300}, {"idle", "sleeping", 2, 9000, 9000});
    AUTO_PROFILE struct profile *slower =
        WALL(9000, {"parse", "running", 1, 60, 600}, {"idle", "sleeping", 2, 9000, 9000});

    for (int is_raw = 0; is_raw < 2; is_raw++) {
        assert_true(change_of(before, again, is_raw, "parse").is_noise);
        assert_false(change_of(before, slower, is_raw, "parse").is_noise);
    }
}

/* Thread 1 computes and fetches; the others wait until it has finished. */
static struct profile *run_under_load(int64_t queued_ms, int64_t fetch_ms, int idle_threads)
{
    int64_t all_ms = 1000 + queued_ms + fetch_ms;
    struct part parts[12] = {
        {"parse", "running", 1, 100, 1000},
        {"fetch", "sleeping", 1, 1, fetch_ms},
        {"[runnable]", "runnable", 1, 50, queued_ms},
    };

    for (int i = 0; i < idle_threads; i++)
        parts[3 + i] = (struct part){"idle", "sleeping", 2 + i, 1, all_ms};
    return wall_profile(all_ms, parts);
}

TEST(no_load_is_a_change_and_none_hides_a_threads_own_wait)
{
    static const char *const rows[] = {"parse", "fetch", "[runnable]", "idle", NULL};
    uint64_t seed = 7;

    for (int round = 0; round < 200; round++) {
        int idle_threads = 1 + (int)(random_next(&seed) % 8);
        int64_t first_ms = 1 + (int64_t)(random_next(&seed) % 5000);
        int64_t second_ms = 1 + (int64_t)(random_next(&seed) % 5000);
        AUTO_PROFILE struct profile *before = run_under_load(first_ms, 200, idle_threads);
        AUTO_PROFILE struct profile *again = run_under_load(second_ms, 200, idle_threads);
        AUTO_PROFILE struct profile *longer =
            run_under_load(first_ms + second_ms, 300, idle_threads);

        for (size_t i = 0; i < 2 * ARRAY_LEN(rows); i++)
            assert_true(change_of(before, again, i % 2, rows[i / 2]).is_noise);
        assert_false(change_of(before, longer, true, "fetch").is_noise);
    }
}

TEST(load_shortens_the_waits_of_a_run_of_fixed_length)
{
    AUTO_PROFILE struct profile *busy =
        WALL(3000, {"accept", "sleeping", 1, 1, 2000}, {"[runnable]", "runnable", 1, 50, 1000});
    AUTO_PROFILE struct profile *quiet = WALL(3000, {"accept", "sleeping", 1, 1, 3000});

    assert_true(change_of(busy, quiet, true, "accept").is_noise);
    assert_true(change_of(quiet, busy, true, "accept").is_noise);
}

TEST(the_limit_is_held_against_what_load_does_not_explain)
{
    AUTO_PROFILE struct profile *before = WALL(1000, {"fetch", "sleeping", 1, 1, 1000});
    AUTO_PROFILE struct profile *after =
        WALL(1600, {"fetch", "sleeping", 1, 1, 1100}, {"fetch", "runnable", 1, 1, 500});
    struct change change = change_of(before, after, true, "fetch");

    assert_true(change.percent == 60);
    assert_true(change_exceeds(&change, 9));
    assert_false(change_exceeds(&change, 10));
}

TEST(waits_for_a_cpu_are_judged_where_nothing_else_is_left)
{
    AUTO_PROFILE struct profile *before = WALL(1000, {"[runnable]", "runnable", 1, 20, 100});
    AUTO_PROFILE struct profile *after = WALL(1000, {"[runnable]", "runnable", 1, 20, 500});

    assert_false(change_of(before, after, true, "[runnable]").is_noise);
}

static struct profile *counted(const char *const *types, int64_t period, int64_t value)
{
    struct profile *profile = profile_of_types(types, period);

    add_part(profile, &(struct part){.function = "f", .state = "-"}, (int64_t[]){value, value});
    return profile;
}

TEST(a_count_of_every_event_has_no_noise)
{
    static const char *const types[][3] = {{"hits"}, {"hits", "arg"}, {"page-faults"}};

    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        AUTO_PROFILE struct profile *before = counted(types[i], 1, 100);
        AUTO_PROFILE struct profile *after = counted(types[i], 1, 110);

        assert_false(change_of(before, after, true, "f").is_noise);
        assert_true(change_of(before, before, true, "f").is_noise);
    }

    AUTO_PROFILE struct profile *before = counted(types[2], 10, 1000);
    AUTO_PROFILE struct profile *after = counted(types[2], 10, 1100);

    assert_true(change_of(before, after, true, "f").is_noise);
}

static struct profile *two_rates(int64_t slow_count, int64_t fast_count)
{
    struct profile *profile = profile_of_types((const char *[]){"samples", "cpu", NULL}, 50 * MS);

    add_part(profile, &(struct part){.function = "slow", .state = "-"},
             (int64_t[]){slow_count, slow_count * 50 * MS});
    add_part(profile, &(struct part){.function = "fast", .state = "-"},
             (int64_t[]){fast_count, fast_count * MS});
    return profile;
}

TEST(each_row_has_the_noise_of_its_own_rate)
{
    AUTO_PROFILE struct profile *before = two_rates(20, 10000);
    AUTO_PROFILE struct profile *after = two_rates(35, 10750);

    assert_true(change_of(before, after, true, "slow").is_noise);
    assert_false(change_of(before, after, true, "fast").is_noise);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(load_shortens_the_waits_of_a_run_of_fixed_length),
        cmocka_unit_test(one_long_wait_is_a_measurement_and_not_one_sample),
        cmocka_unit_test(sampled_waits_have_the_noise_of_samples),
        cmocka_unit_test(a_sample_that_stands_for_many_waits_is_uncertain_by_all_its_weight),
        cmocka_unit_test(ticks_beside_waits_keep_the_noise_of_samples),
        cmocka_unit_test(no_load_is_a_change_and_none_hides_a_threads_own_wait),
        cmocka_unit_test(the_limit_is_held_against_what_load_does_not_explain),
        cmocka_unit_test(waits_for_a_cpu_are_judged_where_nothing_else_is_left),
        cmocka_unit_test(a_count_of_every_event_has_no_noise),
        cmocka_unit_test(each_row_has_the_noise_of_its_own_rate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

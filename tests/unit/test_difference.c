#include "checks.h"

#include <math.h>

#include "profile_builder.h"
#include "report/comparable.h"
#include "report/count_tests.h"
#include "report/difference.h"

#include "report/stable_name.h"

#define FUNCTION_COUNT 200
#define SHIFTED 4 /* about 3% of the samples */

#define assert_near(value, expected) assert_true(fabs((value) / (expected)-1) < 1e-3)

static const struct table_keys by_symbol = {.items = {{.kind = TABLE_KEY_SYMBOL}}, .len = 1};

TEST(p_values_are_those_of_the_exact_tests)
{
    /* Fisher's tea tasting: 1 of 70 draws is as extreme on each side. */
    assert_near(count_test_shares(0, 4, 4, 4), 2.0 / 70);
    assert_near(count_test_shares(3, 4, 1, 4), 2.0 * 17 / 70);
    assert_near(count_test_rates(1, 9, 1), 2.0 * 11 / 1024);
    assert_near(count_test_rates(5, 0, 3), 2 * pow(0.25, 5));
    assert_near(count_test_shares(10, 10, 20, 20), 1);
    /* Three standard deviations, by the sum and by the normal curve. */
    assert_true(fabs(count_test_rates(19700, 20300, 1) - 0.0027) < 1e-4);
    assert_true(fabs(count_test_rates(1e12 - 3e6 / sqrt(2), 1e12 + 3e6 / sqrt(2), 1) - 0.0027) <
                1e-4);
}

static double uniform(uint64_t *seed)
{
    return ((double)(random_next(seed) >> 11) + 0.5) / 0x1p53;
}

/* Function i gets a Poisson count with the mean `scale` / (i + 1). */
static struct profile *draw(uint64_t *seed, double scale, double shift)
{
    struct profile *profile = cpu_profile_new();

    for (int i = 0; i < FUNCTION_COUNT; i++) {
        AUTO_FREE char *stack = xasprintf("f%d|g%d|main", i, i % 7);
        double left = scale / (i + 1) * (i == SHIFTED ? shift : 1) + log(uniform(seed));
        int64_t count = 0;

        for (; left > 0; count++)
            left += log(uniform(seed));
        add_named(profile, "a", stack, count);
    }
    return profile;
}

/* In how many of `rounds` comparisons the first row, by self, is beyond noise. */
static int count_flagged(bool is_raw, size_t value, double shift, int rounds)
{
    uint64_t seed = 2024;
    int flagged = 0;

    for (int round = 0; round < rounds; round++) {
        AUTO_PROFILE struct profile *before = draw(&seed, 2000, 1);
        AUTO_PROFILE struct profile *after = draw(&seed, is_raw ? 2000 : 5000, shift);
        struct difference_request request = {{before, after}, {value, value}, &by_symbol, is_raw};
        AUTO_DIFFERENCE struct difference difference = {0};

        difference_build(&request, &difference);
        difference_sort(&difference, TABLE_BY_SELF);

        const struct difference_row *first = difference.rows.items;

        flagged += !first->self.is_noise && (shift == 1 || !strcmp(first->cells[0], "f4"));
    }
    return flagged;
}

TEST(two_draws_of_one_distribution_rarely_differ)
{
    assert_in_range(count_flagged(false, 0, 1, 100), 0, 3);
    assert_in_range(count_flagged(true, 1, 1, 100), 0, 3);
}

TEST(a_real_shift_is_found)
{
    assert_in_range(count_flagged(false, 1, 1.5, 20), 19, 20);
    assert_in_range(count_flagged(true, 0, 1.5, 20), 19, 20);
}

TEST(names_lose_what_a_build_or_a_run_put_there)
{
    static const char *const cases[][2] = {
        {"parse.isra.0", "parse"},
        {"parse.constprop.3.isra.0.cold", "parse"},
        {"parse.__uniq.1234.llvm.98765", "parse"},
        {"a::f(int) [clone .isra.0] [clone .cold]", "a::f(int)"},
        {"a::f(int) (.llvm.123)", "a::f(int)"},
        {"app::run::h0123456789abcdef", "app::run"},
        {"_ZN3app3run17h0123456789abcdefE.llvm.5", "_ZN3app3runE"},
        {"core[846817f741e54dfd]::fmt::write", "core::fmt::write"},
        {"libz.so.1+0x3a40 [0x7f0012343a55]", "libz.so.1"},
        {"main.cold [0x401136]", "main"},
        {"0x7f0012343a55", "[unknown]"},
        {"Hot$$Lambda$14/0x0000000800c03000.run", "Hot$$Lambda.run"},
        {"bpf_prog_6deef7357e7b4530_sample", "bpf_prog_sample"},
        {"os.path.partition", "os.path.partition"},
        {"main.func1.2", "main.func1.2"},
        {"a::head", "a::head"},
        {"operator+", "operator+"},
        {".cold", ".cold"},
        {"", ""},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *stable = stable_name(cases[i][0], (struct stable_name_rules){0});

        assert_string_equal(stable, cases[i][1]);
    }
}

static struct profile *stripped_program(const char *comm, const char *build_id)
{
    struct profile *profile = cpu_profile_new();
    struct profile_mapping mapping = {.path = profile_add_string(profile, "/lib/libz.so.1"),
                                      .build_id = profile_add_string(profile, build_id)};
    uint32_t location =
        profile_add_location(profile, profile_add_mapping(profile, &mapping), 0x40, FRAME_NATIVE);

    profile_set_name(profile, location, "libz.so.1+0x40");
    add_counted(profile, comm, &location, 1, 1);
    return profile;
}

static void assert_renamed(const char *build_id, const char *expected)
{
    AUTO_PROFILE struct profile *before = stripped_program("old", "aa");
    AUTO_PROFILE struct profile *after = stripped_program("new", build_id);
    AUTO_TABLE struct table table = {0};
    struct table_keys keys;

    comparable_rename(before, after);
    assert_ok(profile_check(before));
    assert_ok(table_keys_parse("comm,symbol", &keys));
    table_build(before, &keys, 0, &table);
    assert_string_equal(table.rows.items[0].cells[0], "new");
    assert_string_equal(table.rows.items[0].cells[1], expected);
}

TEST(offsets_stay_only_in_one_build_of_a_file)
{
    assert_renamed("aa", "libz.so.1+0x40");
    assert_renamed("bb", "libz.so.1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p_values_are_those_of_the_exact_tests),
        cmocka_unit_test(two_draws_of_one_distribution_rarely_differ),
        cmocka_unit_test(a_real_shift_is_found),
        cmocka_unit_test(names_lose_what_a_build_or_a_run_put_there),
        cmocka_unit_test(offsets_stay_only_in_one_build_of_a_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

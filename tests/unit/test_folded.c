#include "checks.h"

#include "format/formats.h"
#include "profile_builder.h"

static void assert_folds_to(const struct profile *profile, const char *text)
{
    assert_ok(format_write_file(format_by_name("folded"), profile, NULL, "out"));
    assert_file_holds("out", text);
}

TEST(equal_lines_merge_and_sort_by_bytes)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    assert_folds_to(profile, "");
    add_named(profile, "b", "f|main", 1);
    add_named(profile, "a", "f|main", 2);
    add_named(profile, "a", "main2", 5);
    add_named(profile, "a", "main", 4);
    add_named(profile, "a", "f|main", 1);
    assert_folds_to(profile, "a;main 4\na;main2 5\na;main;f 3\nb;main;f 1\n");
}

TEST(no_name_can_break_a_line)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    add_named(profile, "#a;b\n", "job 12||step 3", 1);
    add_named(profile, "#a:b\t", "job_12||step 3", 1);
    add_counted(profile, "", NULL, 0, 1);
    assert_folds_to(profile, "[unknown];[unknown] 1\n_a:b?;step 3;[unknown];job_12 2\n");
}

TEST(inlined_functions_are_frames)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    uint32_t location = profile_add_location(profile, 0, 1, FRAME_NATIVE);
    struct profile_function inner = {.name = profile_add_string(profile, "inner")};
    struct profile_function outer = {.name = profile_add_string(profile, "outer")};
    struct profile_line lines[] = {{.function = profile_add_function(profile, &inner)},
                                   {.function = profile_add_function(profile, &outer)}};

    profile_set_name(profile, location, "replaced");
    profile_set_lines(profile, location, lines, 2);
    add_counted(profile, "a", &location, 1, 1);
    assert_folds_to(profile, "a;outer;inner 1\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(equal_lines_merge_and_sort_by_bytes),
        IN_SCRATCH(no_name_can_break_a_line),
        IN_SCRATCH(inlined_functions_are_frames),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "checks.h"

#include "profile/rewrite.h"
#include "profile_builder.h"

static struct profile_line line_in(struct profile *profile, const char *name, const char *path)
{
    struct profile_function function = {.name = profile_add_string(profile, name),
                                        .filename = profile_add_string(profile, path)};

    return (struct profile_line){.function = profile_add_function(profile, &function)};
}

static const struct profile_function *first_function(const struct profile *profile)
{
    return profile_function(profile,
                            profile->lines.items[profile->locations.items[0].first_line].function);
}

TEST(a_path_is_cut_only_at_a_folder_boundary)
{
    const struct {
        char *folder;
        const char *path, *shorter;
    } cases[] = {
        {"/src/app", "/src/app/a/b.c", "a/b.c"},
        {"/src//app/", "/src/app/./b.c", "b.c"},
        {"/src/app", "/src/apple/b.c", "/src/apple/b.c"},
        {"/src/app", "src/app/b.c", "src/app/b.c"},
        {"/src/app", "/src/app", "/src/app"},
        {"/", "/b.c", "b.c"},
        {"/my app", "file:///my%20app/b.mjs", "b.mjs"},
        {"/other", "file:///my%20app/b.mjs", "file:///my%20app/b.mjs"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROFILE struct profile *profile = cpu_profile_new();
        struct profile_line line = line_in(profile, "f", cases[i].path);

        profile_set_lines(profile, profile_add_location(profile, 0, 0, FRAME_NATIVE), &line, 1);
        rewrite_profile(profile, &(struct rewrite){.relative_to = cases[i].folder});
        assert_string_equal(profile_string(profile, first_function(profile)->filename),
                            cases[i].shorter);
    }
}

TEST(a_script_in_a_name_is_shortened_too)
{
    const struct {
        const char *name, *path, *shorter;
    } cases[] = {
        {"(anonymous v2/a.js:1:1)", "/srv/v2/a.js", "(anonymous a.js:1:1)"},
        {"(anonymous lib/a.js:1:1)", "/srv/v2/x/lib/a.js", "(anonymous lib/a.js:1:1)"},
        {"/srv/v2/lib/a.js:3", "/srv/v2/lib/a.js", "lib/a.js:3"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PROFILE struct profile *profile = cpu_profile_new();
        struct profile_line line = line_in(profile, cases[i].name, cases[i].path);

        profile_set_lines(profile, profile_add_location(profile, 0, 0, FRAME_JIT), &line, 1);
        rewrite_profile(profile, &(struct rewrite){.relative_to = "/srv/v2"});
        assert_string_equal(profile_string(profile, first_function(profile)->name),
                            cases[i].shorter);
    }
}

TEST(samples_that_become_equal_merge_and_an_address_is_added_once)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    for (uint32_t i = 0; i < 2; i++) {
        struct profile_line lines[] = {line_in(profile, i ? "a" : "b", ""),
                                       line_in(profile, "outer", "")};
        uint32_t location = profile_add_location(profile, 0, 0x10, FRAME_NATIVE);

        profile_set_lines(profile, location, lines, 2);
        VEC_PUSH(&profile->moments, {.sample = add_counted(profile, "app", &location, 1, 3)});
    }
    for (int i = 0; i < 2; i++)
        rewrite_profile(profile, &(struct rewrite){.no_inline = true, .keep_address = true});
    assert_ok(profile_check(profile));
    assert_int_equal(profile_sample_count(profile), 1);
    assert_int_equal(profile_values(profile, 0)[0], 6);
    assert_string_equal(profile_string(profile, first_function(profile)->name), "outer [0x10]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_is_cut_only_at_a_folder_boundary),
        cmocka_unit_test(a_script_in_a_name_is_shortened_too),
        cmocka_unit_test(samples_that_become_equal_merge_and_an_address_is_added_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

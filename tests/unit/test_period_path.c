#include "checks.h"

#include <sys/stat.h>

#include "io/period_path.h"

#define AUTO_NAMER AUTO(period_namer_free)
#define START 1000000000 /* 2001-09-09 01:46:40 UTC */

static void assert_next(struct period_namer *namer, const char *pattern, time_t start,
                        const char *expected)
{
    AUTO_FREE char *path = period_path_next(namer, pattern, start);

    assert_string_equal(path, expected);
}

TEST(fields_expand_in_the_name_alone)
{
    AUTO_NAMER struct period_namer namer = {0};

    assert_next(&namer, "100%d/%H%M%S-%%.folded", START, "100%d/014640-%.folded");
}

TEST(a_name_without_fields_gets_the_time_before_its_extension)
{
    AUTO_NAMER struct period_namer namer = {0};

    assert_next(&namer, "web.1.pb.gz", START, "web.1-20010909-014640.pb.gz");
    assert_next(&namer, "a.b/out", START, "a.b/out-20010909-014640");
    assert_next(&namer, ".hidden", START, ".hidden-20010909-014640");
}

TEST(a_name_is_given_once_even_if_its_file_was_moved_away)
{
    AUTO_NAMER struct period_namer namer = {0};

    assert_next(&namer, "%M.pb.gz", START, "46.pb.gz");
    assert_next(&namer, "%M.pb.gz", START + 1, "46_0002.pb.gz");
    assert_next(&namer, "%M.pb.gz", START + 60, "47.pb.gz");
}

TEST(files_and_dangling_links_keep_their_names)
{
    AUTO_NAMER struct period_namer namer = {0};

    assert_false(mknod("46.folded", S_IFREG | 0600, 0) || symlink("nowhere", "46_0002.folded"));
    assert_next(&namer, "%M.folded", START, "46_0003.folded");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(fields_expand_in_the_name_alone),
        IN_SCRATCH(a_name_without_fields_gets_the_time_before_its_extension),
        IN_SCRATCH(a_name_is_given_once_even_if_its_file_was_moved_away),
        IN_SCRATCH(files_and_dangling_links_keep_their_names),
    };

    setenv("TZ", "UTC0", 1);
    tzset();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

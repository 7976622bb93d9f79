#include "checks.h"
#include "symbolize/bad_files.h"

TEST(a_full_set_starts_again_only_for_a_new_file)
{
    AUTO(bad_files_free) struct bad_files set = {0};

    for (uint64_t id = 0; id < BAD_FILES_MAX; id++)
        bad_files_add(&set, id);
    bad_files_add(&set, 1);
    assert_true(bad_files_has(&set, 0));
    assert_false(bad_files_has(&set, BAD_FILES_MAX));
    bad_files_add(&set, BAD_FILES_MAX);
    assert_true(bad_files_has(&set, BAD_FILES_MAX));
    assert_int_equal(set.ids.len, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_set_starts_again_only_for_a_new_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

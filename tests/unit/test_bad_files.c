#include "checks.h"
#include "worker/bad_files.h"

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
    assert_int_equal(set.faults.len, 1);
}

TEST(suspensions_grow_until_the_file_works)
{
    AUTO(bad_files_free) struct bad_files set = {0};
    const uint64_t pause_ns = worker_retry_pause_ns(1);

    bad_files_add(&set, 1);
    bad_files_suspend(&set, 2, 7, 0);
    assert_true(bad_files_has_for_good(&set, 1));
    assert_false(bad_files_has_for_good(&set, 2));
    assert_false(bad_files_review(&set, 2, pause_ns - 1));
    assert_true(bad_files_review(&set, 2, pause_ns));
    assert_false(bad_files_has(&set, 2));
    bad_files_suspend(&set, 2, 7, 0);
    assert_false(bad_files_review(&set, 2, pause_ns));
    assert_true(bad_files_review(&set, 2, 2 * pause_ns));
    bad_files_acquit(&set, 2, 8);
    bad_files_suspend(&set, 2, 7, 0);
    assert_false(bad_files_review(&set, 2, 2 * pause_ns));
    assert_true(bad_files_review(&set, 2, 4 * pause_ns));
    bad_files_acquit(&set, 1, 0);
    bad_files_acquit(&set, 2, 7);
    bad_files_suspend(&set, 2, 7, 0);
    assert_true(bad_files_review(&set, 2, pause_ns));
    assert_true(bad_files_has(&set, 1));
    assert_false(bad_files_review(&set, 1, 1000 * pause_ns));
    assert_int_equal(worker_retry_pause_ns(1000), 3600 * NS_PER_SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_set_starts_again_only_for_a_new_file),
        cmocka_unit_test(suspensions_grow_until_the_file_works),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

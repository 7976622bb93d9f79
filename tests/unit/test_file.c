#include "checks.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"

TEST(a_fifo_is_refused_without_blocking)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_int_equal(file_open_regular(AT_FDCWD, "fifo"), -1);
    assert_int_equal(errno, EINVAL);
}

TEST(a_symlink_cannot_leave_the_root)
{
    AUTO_FREE char *outside = xasprintf("%s/outside", (char *)*state);

    assert_false(mkdir("root", 0700) || mknod("outside", S_IFREG | 0600, 0) ||
                 mknod("root/inside", S_IFREG | 0600, 0));
    assert_false(symlink("../outside", "root/up") || symlink(outside, "root/absolute") ||
                 symlink("/inside", "root/good"));

    AUTO_FD int root = open("root", O_PATH);
    AUTO_FD int good = file_open_regular(root, "/good");

    assert_true(good >= 0);
    assert_int_equal(file_open_regular(root, "up"), -1);
    assert_int_equal(file_open_regular(root, "absolute"), -1);
    assert_int_equal(file_open_regular(root, "../outside"), -1);
}

TEST(an_endless_file_stops_at_the_limit)
{
    AUTO_BYTES struct bytes content = {0};

    assert_fails(file_read("/dev/zero", 10000, &content), "larger than the limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_fifo_is_refused_without_blocking),
        IN_SCRATCH(a_symlink_cannot_leave_the_root),
        IN_SCRATCH(an_endless_file_stops_at_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "checks.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "format/formats.h"

#define OTHER_USER 54321

static int count_files(void)
{
    DIR *folder = opendir(".");
    int count = -2;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static struct stat status_of(const char *path)
{
    struct stat status;

    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static void need_root(void)
{
    if (geteuid()) {
        print_message("changing a file's owner needs root\n");
        skip();
    }
}

TEST(a_check_names_the_cause_and_leaves_nothing)
{
    AUTO_FREE char *long_name = xasprintf("%0300d", 0);

    assert_ok(output_file_check("out"));
    assert_int_equal(count_files(), 0);
    assert_fails(output_file_check(""), "empty");
    assert_fails(output_file_check("no\n/out"), "no?/out: the folder no?/ is missing");
    assert_fails(output_file_check("."), "Is a directory");
    assert_fails(output_file_check("./"), "Is a directory");
    assert_fails(output_file_check(long_name), "too long");
    assert_fails(output_file_check("/dev/fd/999"), "not open");
    assert_int_equal(symlink("loop", "loop"), 0);
    assert_fails(output_file_check("loop"), "symbolic links");
}

TEST(a_failed_write_keeps_the_older_file)
{
    AUTO_FREE char *data = xcalloc(MIB, 1);
    struct rlimit limit;

    assert_ok(output_file_save("out", "old", 3));
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * KIB, limit.rlim_max});

    struct error *failure = output_file_save("out", data, MIB);

    setrlimit(RLIMIT_FSIZE, &limit);
    assert_fails(failure, "out: cannot write");
    assert_file_holds("out", "old");
    assert_int_equal(count_files(), 1);
}

TEST(a_symlink_stays_and_its_file_keeps_its_mode)
{
    assert_int_equal(symlink("file", "link"), 0);
    assert_ok(output_file_save("link", "old", 3));
    assert_int_equal(status_of("file").st_mode, S_IFREG | 0600);
    assert_int_equal(chmod("file", 0640), 0);
    assert_ok(output_file_save("link", "new", 3));
    assert_int_equal(status_of("file").st_mode, S_IFREG | 0640);
    assert_true(S_ISLNK(status_of("link").st_mode));
    assert_file_holds("file", "new");
}

TEST(a_fifo_is_written_in_place)
{
    char got[8] = {0};

    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_ok(output_file_check("fifo"));

    AUTO_FD int reader = open("fifo", O_RDONLY | O_NONBLOCK);

    assert_ok(output_file_save("fifo", "data", 4));
    assert_int_equal(read(reader, got, sizeof(got)), 4);
    assert_string_equal(got, "data");
    assert_true(S_ISFIFO(status_of("fifo").st_mode));
}

TEST(an_open_descriptor_keeps_what_it_holds)
{
    AUTO_FD int fd = open("log", O_CREAT | O_WRONLY, 0600);
    AUTO_FREE char *path = xasprintf("/dev/fd/%d", fd);

    assert_ok(fd_write_all(fd, "one ", 4));
    assert_ok(output_file_save(path, "two", 3));
    assert_file_holds("log", "one two");
}

TEST(under_sudo_a_file_belongs_to_the_caller)
{
    need_root();
    setenv("SUDO_UID", "54321", 1);
    setenv("SUDO_GID", "54322", 1);
    assert_ok(output_file_save("out", "", 0));
    unsetenv("SUDO_UID");
    unsetenv("SUDO_GID");
    assert_int_equal(status_of("out").st_uid, 54321);
    assert_int_equal(status_of("out").st_gid, 54322);
}

TEST(a_replaced_file_keeps_its_group_but_a_planted_one_passes_on_nothing)
{
    need_root();
    assert_ok(output_file_save("out", "old", 3));
    assert_false(chown("out", 0, OTHER_USER) || chmod("out", 0640));
    assert_ok(output_file_save("out", "new", 3));
    assert_int_equal(status_of("out").st_gid, OTHER_USER);
    assert_int_equal(status_of("out").st_mode, S_IFREG | 0640);

    assert_false(chown("out", OTHER_USER, OTHER_USER) || chmod("out", 0666));
    assert_ok(output_file_save("out", "secret", 6));
    assert_int_equal(status_of("out").st_uid, 0);
    assert_int_equal(status_of("out").st_mode, S_IFREG | 0600);
}

TEST(root_does_not_follow_another_users_symlink)
{
    need_root();
    assert_ok(output_file_save("precious", "old", 3));
    assert_false(symlink("precious", "link") || lchown("link", OTHER_USER, OTHER_USER));
    assert_fails(output_file_save("link", "new", 3), "another user's symlink");
    assert_file_holds("precious", "old");
}

TEST(only_text_goes_to_a_terminal)
{
    AUTO_FD int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    AUTO_FREE char *path = xasprintf("/dev/fd/%d", terminal);

    assert_fails(format_check_path(format_by_extension("a.pb.gz"), path), "terminal");
    assert_ok(format_check_path(format_by_extension("a.folded"), path));
    assert_ok(format_check_path(format_by_name("pprof"), "/dev/null"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_check_names_the_cause_and_leaves_nothing),
        IN_SCRATCH(a_failed_write_keeps_the_older_file),
        IN_SCRATCH(a_symlink_stays_and_its_file_keeps_its_mode),
        IN_SCRATCH(a_fifo_is_written_in_place),
        IN_SCRATCH(an_open_descriptor_keeps_what_it_holds),
        IN_SCRATCH(under_sudo_a_file_belongs_to_the_caller),
        IN_SCRATCH(a_replaced_file_keeps_its_group_but_a_planted_one_passes_on_nothing),
        IN_SCRATCH(root_does_not_follow_another_users_symlink),
        IN_SCRATCH(only_text_goes_to_a_terminal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

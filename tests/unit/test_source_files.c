#include "checks.h"

#include <sys/stat.h>

#include "base/text.h"
#include "io/output_file.h"
#include "report/source_files.h"

#define AUTO_SOURCES AUTO(source_files_free) struct source_files

static void put(const char *path, const char *text)
{
    assert_ok(output_file_save(path, text, strlen(text)));
}

static struct source_files make_tree(void)
{
    struct source_files files = {0};

    assert_int_equal(mkdir("src", 0700) | mkdir("src/src", 0700) | mkdir("other", 0700), 0);
    put("secret", "secret");
    put("src/a.c", "top");
    put("src/src/a.c", "nested");
    put("other/b.c", BYTE_ORDER_MARK "other");
    assert_ok(source_files_add_folder(&files, "src"));
    assert_ok(source_files_add_folder(&files, "other/"));
    return files;
}

static void assert_finds(const struct source_files *files, const char *name, const char *expected)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_FREE char *path = NULL;

    assert_ok(source_files_read(files, name, &text, &path));
    assert_string_equal((const char *)text.items, expected);
    assert_int_equal(text.len, strlen(expected));
}

static void assert_refuses(const struct source_files *files, const char *name, const char *cause)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_FREE char *path = NULL;

    assert_fails(source_files_read(files, name, &text, &path), cause);
}

TEST(the_full_path_wins_and_then_the_longest_end)
{
    AUTO_SOURCES files = make_tree();
    AUTO_FREE char *full = realpath("src/a.c", NULL);

    assert_finds(&files, full, "top");
    assert_finds(&files, "/build/src/a.c", "nested");
    assert_finds(&files, "/build/src/../lib/./a.c", "top");
    assert_finds(&files, "../../b.c", "other");
    assert_fails(source_files_add_folder(&files, "secret"), "Not a directory");
}

TEST(nothing_outside_the_folders_is_read)
{
    AUTO_SOURCES files = make_tree();
    AUTO_FREE char *full = realpath("secret", NULL);
    AUTO_FREE char *through = xasprintf("%s/../secret", files.folders.items[0].path);
    const char *names[] = {full, through, "../secret", "near", "far", "up/secret", "", "/", "src"};

    assert_int_equal(symlink("../secret", "src/near") | symlink(full, "src/far"), 0);
    assert_int_equal(symlink("..", "src/up") | symlink("src/a.c", "src/inside"), 0);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        assert_refuses(&files, names[i], "in any source folder");
    assert_finds(&files, "inside", "nested");
    assert_refuses(&(struct source_files){0}, full, "in any source folder");
}

TEST(only_regular_text_of_a_bounded_size_is_read)
{
    AUTO_SOURCES files = make_tree();

    assert_int_equal(mkfifo("src/pipe.c", 0600), 0);
    assert_int_equal(truncate("src/a.c", 10) | truncate("other/b.c", SOURCE_MAX_BYTES + 1), 0);
    assert_refuses(&files, "pipe.c", "in any source folder");
    assert_refuses(&files, "a.c", "is not text");
    assert_refuses(&files, "b.c", "larger than the limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(the_full_path_wins_and_then_the_longest_end),
        IN_SCRATCH(nothing_outside_the_folders_is_read),
        IN_SCRATCH(only_regular_text_of_a_bounded_size_is_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What happens to a file between our opening it and a worker's reading it. */
#include <sys/stat.h>

#include "naming.h"
#include "process/file_stamp.h"

#define PLACE 0x1000

static void run(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c,bugprone-command-processor) */
}

/* The two differ in nothing but a name, so their build IDs are equal. */
static void build_libraries(const char *build_id, bool is_large)
{
    AUTO_FREE char *command = xasprintf(
        "for name in one two; do "
        "echo \"static int $name(int x) { return x * 3; } char data[%d] = {1};\" | "
        "gcc -xc - -shared -nostdlib -Wl,-z,separate-code,-z,max-page-size=4096,--build-id=%s "
        "-o $name.so; done; touch -d @1 one.so two.so; cp -p one.so lib.so",
        is_large ? 1000000 : 1, build_id);

    run(command);
}

/* A worker runs `at_start`, if there is such a script, before its first job. */
static bool is_named_one_after(const char *build_id, bool is_large, const char *command)
{
    struct naming naming;

    build_libraries(build_id, is_large);
    naming_start(&naming, NULL, NULL);

    AUTO_FD int fd = open("lib.so", O_RDONLY);
    struct symbol_source source = {.file_id = 1, .fd = fd, .path = "lib.so"};

    assert_true(file_stamp_take(fd, &source.stamp));
    run(command);

    const char *name = naming_name(&naming, source, PLACE);
    bool is_one = !strcmp(name, "one");

    assert_string_equal(name, is_one ? "one" : "lib.so+0x1000");
    naming_stop(&naming);
    return is_one;
}

TEST(a_file_keeps_its_names_through_all_but_a_write)
{
    assert_true(
        is_named_one_after("sha1", false, "touch lib.so; chmod 700 lib.so; mv lib.so moved.so"));
    assert_true(is_named_one_after("none", false, "touch lib.so; rm lib.so"));
    assert_true(is_named_one_after("sha1", false, "echo touch lib.so >at_start"));
}

/* As conda and many container images have them. */
TEST(a_large_file_with_a_fixed_time_and_no_id_keeps_its_names_until_a_write)
{
    assert_true(is_named_one_after("none", true, "chmod 700 lib.so; ln lib.so a; mv lib.so b"));
    assert_true(is_named_one_after("none", true, "rm lib.so"));
    assert_false(is_named_one_after("none", true, "cp -p two.so lib.so"));
}

TEST(a_file_that_is_written_over_before_its_job_gives_no_names)
{
    assert_false(is_named_one_after("sha1", false, "cp -p two.so lib.so"));
    assert_false(is_named_one_after("none", false, "cp -p two.so lib.so"));
}

TEST(a_file_that_is_written_over_during_its_job_gives_no_names)
{
    assert_false(is_named_one_after("sha1", false, "echo cp -p two.so lib.so >at_start"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_file_keeps_its_names_through_all_but_a_write),
        IN_SCRATCH(a_large_file_with_a_fixed_time_and_no_id_keeps_its_names_until_a_write),
        IN_SCRATCH(a_file_that_is_written_over_before_its_job_gives_no_names),
        IN_SCRATCH(a_file_that_is_written_over_during_its_job_gives_no_names),
    };

    if (is_worker_run(argc, argv)) {
        if (!access("at_start", F_OK))
            run("sh at_start");
        return symbolizer_worker_main(argc, argv, NULL);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}

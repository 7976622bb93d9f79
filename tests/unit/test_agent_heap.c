#include "checks.h"

#include <event2/event.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "agent/heap/heap_readings.h"
#include "agent/heap/oom_folder.h"
#include "agent/heap/oom_kills.h"
#include "base/clock.h"
#include "base/file.h"
#include "heap_builder.h"

#define SECONDS(count) ((uint64_t)(count)*NS_PER_SECOND)

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

    globfree(&found);
    return count;
}

static struct error *add(unsigned second, const char *comm, size_t bytes)
{
    AUTO_FREE char *name = oom_file_name((int64_t)SECONDS(second), 100 + second, comm);
    AUTO_FREE uint8_t *contents = xcalloc(bytes, 1);

    return oom_folder_add("a/oom", name, (struct span){contents, bytes});
}

TEST(a_file_is_private_and_its_name_is_safe)
{
    struct stat status;

    assert_ok(add(61, "../a b\n", 3));
    assert_int_equal(stat("a/oom/oom-19700101T000101Z-161-.._a_b_.pb.gz", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(status.st_size, 3);
    assert_int_equal(stat("a/oom", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
}

TEST(a_program_that_is_killed_again_and_again_keeps_its_newest_files)
{
    assert_ok(add(0, "rare", 1));
    for (unsigned second = 1; second <= 9; second++)
        assert_ok(add(second, "looping", 1));
    assert_int_equal(count_files("a/oom/*-rare.pb.gz"), 1);
    assert_int_equal(count_files("a/oom/*-10[6-9]-looping.pb.gz"), OOM_FILES_PER_PROGRAM);
    assert_int_equal(count_files("a/oom/*"), OOM_FILES_PER_PROGRAM + 1);
}

TEST(the_oldest_files_go_past_the_limits_and_no_others)
{
    assert_ok(oom_folder_prepare("a/oom"));
    assert_int_equal(mknod("a/oom/oom-notes.pb.gz", S_IFREG | 0600, 0), 0);
    for (unsigned second = 0; second <= OOM_FILES_MAX; second++) {
        AUTO_FREE char *comm = xasprintf("p%u", second);

        assert_ok(add(second, comm, 1));
    }
    assert_int_equal(count_files("a/oom/*Z-*"), OOM_FILES_MAX);
    assert_int_equal(count_files("a/oom/*-p0.pb.gz"), 0);
    assert_int_equal(truncate("a/oom/oom-19700101T000009Z-109-p9.pb.gz", OOM_FOLDER_MAX_BYTES), 0);
    assert_ok(add(50, "last", 1));
    assert_int_equal(count_files("a/oom/*-p9.pb.gz"), 0);
    assert_int_equal(count_files("a/oom/oom-notes.pb.gz"), 1);
}

TEST(a_folder_that_others_can_change_is_refused)
{
    assert_int_equal(mkdir("open", 0700) | chmod("open", 0777), 0);
    assert_fails(oom_folder_prepare("open"), "other users can change");
    assert_int_equal(mkdir("real", 0700) | symlink("real", "link"), 0);
    assert_fails(oom_folder_prepare("link"), "no symlink");
}

/* Every third process has a heap. The log goes to the file `log`. */
static struct oom_kills_stats run_storm(uint32_t count)
{
    struct event_base *loop = event_base_new();
    AUTO_PROFILE struct profile *piece = heap_profile_new(true);
    AUTO_FD int old_stderr = dup(STDERR_FILENO);
    AUTO_FD int log_fd = open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct log log = {0};

    dup2(log_fd, STDERR_FILENO);

    struct oom_kills *kills = oom_kills_new(loop, &log, &(struct oom_kills_hooks){0});

    for (uint32_t pid = 1; pid <= count; pid++) {
        oom_kills_note(kills, pid, "a\nb");
        add_heap_site(piece, (struct heap_site){"a", pid, "flood", 8, 1, pid % 3 == 0, 0});
    }
    oom_kills_wind_down(kills, 1);
    oom_kills_note_piece(kills, 1, piece, "oom");
    while (oom_kills_waiting(kills))
        event_base_loop(loop, EVLOOP_ONCE);

    struct oom_kills_stats stats = oom_kills_read_stats(kills);

    oom_kills_free(kills);
    log_output_close(&log.output);
    event_base_free(loop);
    dup2(old_stderr, STDERR_FILENO);
    return stats;
}

TEST(a_storm_of_kills_is_counted_and_fills_neither_the_log_nor_the_folder)
{
    struct oom_kills_stats stats = run_storm(240);
    AUTO_BYTES struct bytes text = {0};
    size_t lines = 0;

    assert_int_equal(stats.kills, 240);
    assert_int_equal(stats.files_written, OOM_FILES_MAX);
    assert_int_equal(stats.files_lost, 80 - OOM_FILES_MAX);
    assert_int_equal(count_files("oom/*"), OOM_FILES_PER_PROGRAM);
    assert_ok(file_read("log", MIB, &text));
    VEC_FOR_EACH(byte, &text)
        lines += *byte == '\n';
    assert_int_equal(lines, 32 + 32 + 1);
}

TEST(readings_start_with_the_first_interval_and_do_not_drift)
{
    for (uint64_t seed = 1, interval_s = 1; interval_s <= 60; interval_s++) {
        struct heap_readings readings = {0};
        unsigned count = 0;

        for (uint64_t second = interval_s; second <= 6000; second += interval_s) {
            uint64_t late_ns = random_next(&seed) % (100 * NS_PER_MS);

            count += heap_readings_take_turn(&readings, SECONDS(second) + late_ns,
                                             SECONDS(interval_s), SECONDS(60));
            assert_true(count > 0);
        }
        assert_in_range(count, 99, 101);
    }
}

TEST(readings_that_were_missed_are_not_made_up_for)
{
    struct heap_readings readings = {0};

    assert_true(heap_readings_take_turn(&readings, SECONDS(10), SECONDS(10), SECONDS(60)));
    assert_true(heap_readings_take_turn(&readings, SECONDS(900), SECONDS(10), SECONDS(60)));
    assert_false(heap_readings_take_turn(&readings, SECONDS(910), SECONDS(10), SECONDS(60)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_file_is_private_and_its_name_is_safe),
        IN_SCRATCH(a_program_that_is_killed_again_and_again_keeps_its_newest_files),
        IN_SCRATCH(the_oldest_files_go_past_the_limits_and_no_others),
        IN_SCRATCH(a_folder_that_others_can_change_is_refused),
        IN_SCRATCH(a_storm_of_kills_is_counted_and_fills_neither_the_log_nor_the_folder),
        cmocka_unit_test(readings_start_with_the_first_interval_and_do_not_drift),
        cmocka_unit_test(readings_that_were_missed_are_not_made_up_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

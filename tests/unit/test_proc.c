#include <pthread.h>
#include <sys/sysmacros.h>

#include "checks.h"
#include "process/proc.h"

#define NO_SUCH_PID INT32_MAX

static void parse(struct proc_maps *maps, const char *text, size_t len)
{
    VEC_APPEND(&maps->text, (const uint8_t *)text, len);
    VEC_PUSH(&maps->text, 0);
    maps->text.len--;
    proc_maps_parse(maps);
}

TEST(executable_lines_give_every_field)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    const char text[] = "1000-2000 r--p 00000000 fd:01 12   /data\n"
                        "2000-a000 r-xp 0001f000 103:1a 5000000000   /my app (deleted)\n"
                        "not a mapping\n\n"
                        "b000-c000 rwxp 00000000 00:00 0 \n"
                        "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0   [vsyscall]\n";

    parse(&maps, text, strlen(text));
    assert_int_equal(maps.regions.len, 3);

    const struct code_region *regions = maps.regions.items;

    assert_int_equal(regions[0].start, 0x2000);
    assert_int_equal(regions[0].end, 0xa000);
    assert_int_equal(regions[0].file_offset, 0x1f000);
    assert_int_equal(regions[0].inode.device, makedev(0x103, 0x1a));
    assert_int_equal(regions[0].inode.number, 5000000000);
    assert_string_equal(regions[0].name, "/my app");
    assert_string_equal(regions[1].name, "");
    assert_int_equal(regions[2].start, 0xffffffffff600000);
}

TEST(a_line_cut_before_its_inode_is_skipped)
{
    const char line[] = "2000-a000 r-xp 0001f000 fd:01 7 /app";

    for (size_t len = 0; len < sizeof(line); len++) {
        AUTO_PROC_MAPS struct proc_maps maps = {0};

        parse(&maps, line, len);
        assert_int_equal(maps.regions.len, len > strcspn(line, "7"));
    }
}

TEST(only_a_last_deleted_mark_is_trimmed)
{
    char twice[] = "/a (deleted) (deleted)";
    char inside[] = "/a (deleted)/b";

    proc_trim_deleted(twice);
    proc_trim_deleted(inside);
    assert_string_equal(twice, "/a (deleted)");
    assert_string_equal(inside, "/a (deleted)/b");
}

TEST(our_own_code_is_in_our_own_file)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    uintptr_t address = (uintptr_t)parse;
    const char *name = "";

    assert_true(proc_maps_read((uint32_t)getpid(), &maps));
    assert_false(maps.leader_has_exited);
    VEC_FOR_EACH(region, &maps.regions) {
        if (region->start <= address && address < region->end)
            name = region->name;
    }
    assert_string_equal(name, program);
}

struct thread_view {
    uint32_t tid;
    uint32_t pid;
    uint32_t other_thread;
    uint32_t thread_count;
};

static void *look_from_thread(void *context)
{
    struct thread_view *view = context;

    view->tid = (uint32_t)gettid();
    view->pid = proc_pid_of_thread(view->tid);
    view->other_thread = proc_other_thread((uint32_t)getpid());
    view->thread_count = proc_thread_count((uint32_t)getpid());
    return NULL;
}

TEST(a_second_thread_is_counted_found_and_traced_to_its_process)
{
    struct thread_view view;
    pthread_t thread;

    assert_int_equal(proc_thread_count((uint32_t)getpid()), 1);
    assert_int_equal(proc_other_thread((uint32_t)getpid()), getpid());
    assert_int_equal(pthread_create(&thread, NULL, look_from_thread, &view), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(view.pid, getpid());
    assert_int_equal(view.other_thread, view.tid);
    assert_int_equal(view.thread_count, 2);
}

TEST(a_missing_process_has_nothing)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};

    assert_false(proc_maps_read(NO_SUCH_PID, &maps));
    assert_int_equal(proc_thread_count(NO_SUCH_PID), 0);
    assert_int_equal(proc_pid_of_thread(NO_SUCH_PID), 0);
}

TEST(a_range_that_runs_backwards_is_skipped)
{
    const char *text = "2000-1000 r-xp 0 08:02 5 /a\n3000-4000 r-xp 0 08:02 5 /b\n";
    AUTO_PROC_MAPS struct proc_maps maps = {.text = {(uint8_t *)xstrdup(text), strlen(text), 0}};

    proc_maps_parse(&maps);
    assert_int_equal(maps.regions.len, 1);
    assert_string_equal(maps.regions.items[0].name, "/b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_that_runs_backwards_is_skipped),
        cmocka_unit_test(executable_lines_give_every_field),
        cmocka_unit_test(a_line_cut_before_its_inode_is_skipped),
        cmocka_unit_test(only_a_last_deleted_mark_is_trimmed),
        cmocka_unit_test(our_own_code_is_in_our_own_file),
        cmocka_unit_test(a_second_thread_is_counted_found_and_traced_to_its_process),
        cmocka_unit_test(a_missing_process_has_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

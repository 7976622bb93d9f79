/* The search for a runtime among a process's files. */
#include <event2/event.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/own_limits.h"
#include "naming.h"
#include "runtime/inspector.h"

#define LIBRARIES 1100 /* more than the inspector remembers */

static void count_inspection(void *count, struct inspected_file *file)
{
    (void)file;
    ++*(unsigned *)count;
}

static void map_library(struct object_files *files, struct address_space *space, uint64_t number)
{
    AUTO_FREE char *name = xasprintf("lib%u.so", (unsigned)number);
    AUTO_FD int fd = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    AUTO_FREE char *path = realpath(name, NULL);
    char header[64] = "\177ELF";
    struct stat status;

    assert_int_equal(write(fd, header, sizeof(header)), sizeof(header));
    assert_int_equal(ftruncate(fd, MIB), 0);
    assert_int_equal(fstat(fd, &status), 0);

    struct code_region region = {.start = number * MIB,
                                 .end = (number + 1) * MIB,
                                 .inode = {.device = status.st_dev, .number = status.st_ino},
                                 .name = path};

    address_space_map(space, &region, 1)->file =
        object_files_open(files, &region, &(struct file_origin){.pid = (uint32_t)getpid()});
}

TEST(the_search_of_a_process_with_very_many_libraries_ends)
{
    struct event_base *loop = event_base_new();
    struct object_files *files = object_files_new(NULL);
    unsigned inspections = 0;
    struct inspector *inspector = inspector_new(loop, 0, count_inspection, &inspections);
    struct address_space space = {0};

    own_limit_raise(RLIMIT_NOFILE, 4 * LIBRARIES);
    for (uint64_t number = 1; number <= LIBRARIES; number++)
        map_library(files, &space, number);
    while (inspections <= LIBRARIES && inspector_search(inspector, &space).file)
        event_base_loop(loop, EVLOOP_ONCE);
    assert_in_range(inspections, 1, LIBRARIES);
    inspector_free(inspector);
    address_space_free(&space);
    object_files_free(files);
    event_base_free(loop);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(the_search_of_a_process_with_very_many_libraries_ends),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

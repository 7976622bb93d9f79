/* What an agent that runs for ever needs of its caches: a file gets another chance after its worker
 * was killed, and nothing piles up. */
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "naming.h"
#include "runtime/inspector.h"
#include "session/walk/table_cache.h"
#include "symbolize/table_reader.h"
#include "worker/worker.h"

#define PLACE 0x1000

static time_t skipped_seconds;

/* Takes libc's place, so that a test can skip a pause. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    long status = syscall(SYS_clock_gettime, clock, now);

    now->tv_sec += clock == CLOCK_MONOTONIC ? skipped_seconds : 0;
    return (int)status;
}

static void skip_first_pause(void)
{
    skipped_seconds += (time_t)(worker_retry_pause_ns(1) / NS_PER_SECOND);
}

/* A worker that starts while this is set dies before it answers. */
static void kill_new_workers(bool kills)
{
    assert_int_equal(kills ? close(creat("kill", 0600)) : unlink("kill"), 0);
}

static void build_library(void)
{
    static const char command[] =
        "echo 'int only(int x) { return x * 3; }' | "
        "gcc -xc - -shared -nostdlib -Wl,-z,separate-code,-z,max-page-size=4096 -o libphp.so";

    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c,bugprone-command-processor) */
}

static struct object_file *open_library(struct object_files *files)
{
    AUTO_FREE char *path = realpath("libphp.so", NULL);
    struct stat status;

    assert_int_equal(stat(path, &status), 0);

    struct code_region region = {.inode = {.device = status.st_dev, .number = status.st_ino},
                                 .name = path};
    struct object_file *file =
        object_files_open(files, &region, &(struct file_origin){.pid = (uint32_t)getpid()});

    assert_false(file->is_missing);
    return file;
}

static const char *name_afresh(struct naming *naming, struct symbol_source source)
{
    profile_free(naming->profile);
    naming->profile = profile_new();
    return naming_name(naming, source, PLACE);
}

TEST(names_come_back_after_workers_were_killed)
{
    struct naming naming;

    build_library();
    naming_start(&naming, NULL, NULL);

    AUTO_FD int fd = open("libphp.so", O_RDONLY);
    struct symbol_source source = {.file_id = 1, .fd = fd, .path = "a"};

    kill_new_workers(true);
    assert_string_not_equal(name_afresh(&naming, source), "only");
    kill_new_workers(false);
    assert_string_not_equal(name_afresh(&naming, source), "only");
    skip_first_pause();
    assert_string_equal(name_afresh(&naming, source), "only");
    assert_int_equal(naming.warnings, 1);

    source.fd = -1;
    assert_string_equal(name_afresh(&naming, source), "only");
    symbolizer_forget(naming.symbolizer, source.file_id);
    assert_string_not_equal(name_afresh(&naming, source), "only");
    naming_stop(&naming);
}

/* A session lets go of a deleted file just after it has asked for its last names. */
TEST(a_file_that_is_forgotten_while_it_is_named_leaves_no_answers)
{
    struct naming naming;

    build_library();
    naming_start(&naming, NULL, NULL);

    AUTO_FD int fd = open("libphp.so", O_RDONLY);
    struct symbol_source source = {.file_id = 1, .fd = fd, .path = "a"};
    uint32_t location = naming_submit(&naming, source, PLACE);

    symbolizer_forget(naming.symbolizer, source.file_id);
    naming_wait(&naming);
    assert_string_equal(naming_result(&naming, location), "only");
    source.fd = -1;
    assert_string_not_equal(name_afresh(&naming, source), "only");
    naming_stop(&naming);
}

struct tables {
    struct event_base *loop;
    struct object_files *files;
    struct object_file *file;
    struct table_cache *cache;
    uint64_t position;
};

static void ignore_table(void *context, uint64_t chunk)
{
    (void)context, (void)chunk;
}

static struct tables start_tables(void)
{
    static const struct notice_sink silent = {0};
    struct tables tables = {.loop = event_base_new(), .files = object_files_new(NULL)};

    build_library();
    tables.file = open_library(tables.files);
    tables.cache = table_cache_new(tables.loop, &(struct symbolizer_config){.notices = silent},
                                   ignore_table, NULL);
    tables.position = (tables.file->id << POSITION_OFFSET_BITS) + PLACE;
    return tables;
}

static void stop_tables(struct tables *tables)
{
    table_cache_free(tables->cache);
    object_file_release(tables->file);
    object_files_free(tables->files);
    event_base_free(tables->loop);
}

static const struct cached_table *read_table(struct tables *tables)
{
    table_cache_get(tables->cache, tables->file, tables->position);
    while (table_cache_queued(tables->cache))
        event_base_loop(tables->loop, EVLOOP_ONCE);
    return table_cache_peek(tables->cache, tables->position >> CHUNK_SHIFT);
}

TEST(tables_come_back_after_workers_were_killed)
{
    AUTO(stop_tables) struct tables tables = start_tables();

    kill_new_workers(true);
    assert_null(read_table(&tables));
    kill_new_workers(false);
    assert_null(read_table(&tables));
    skip_first_pause();
    assert_int_equal(unwind_table_find(read_table(&tables)->table, PLACE)->kind, RULE_OFFSET);
}

TEST(the_queue_of_tables_is_bounded)
{
    AUTO(stop_tables) struct tables tables = start_tables();

    for (uint64_t i = 0; i <= TABLE_CACHE_MAX_QUEUED; i++) {
        bool is_taken =
            table_cache_get(tables.cache, tables.file, tables.position + (i << CHUNK_SHIFT));

        assert_int_equal(is_taken, i < TABLE_CACHE_MAX_QUEUED);
    }
    assert_non_null(table_cache_get(tables.cache, tables.file, tables.position));
}

TEST(a_deleted_file_is_forgotten_with_its_tables)
{
    AUTO(stop_tables) struct tables tables = start_tables();
    struct forgotten_file forgotten;
    uint64_t id = tables.file->id;

    assert_non_null(read_table(&tables));
    object_file_release(tables.file);
    tables.file = open_library(tables.files);
    assert_int_equal(unlink("libphp.so"), 0);
    assert_false(object_files_take_forgotten(tables.files, &forgotten));
    object_file_release(TAKE(tables.file));
    assert_true(object_files_take_forgotten(tables.files, &forgotten));
    assert_int_equal(forgotten.id, id);
    table_cache_forget(tables.cache, &forgotten);
    assert_null(table_cache_peek(tables.cache, tables.position >> CHUNK_SHIFT));
}

static void count_inspection(void *context, struct inspected_file *file)
{
    (void)file;
    ++*(unsigned *)context;
}

TEST(a_runtime_is_inspected_again_after_workers_were_killed)
{
    AUTO(stop_tables) struct tables tables = start_tables();
    unsigned inspections = 0;
    struct inspector *inspector = inspector_new(tables.loop, 0, count_inspection, &inspections);
    struct mapping mapping = {.region.name = tables.file->path, .file = tables.file};
    struct address_space space = {0};

    range_set_insert(&space.current, (struct mapped_range){.end = 1, .mapping = &mapping});
    kill_new_workers(true);
    assert_true(inspector_search(inspector, &space).file->is_pending);
    while (!inspections)
        event_base_loop(tables.loop, EVLOOP_ONCE);
    kill_new_workers(false);
    assert_false(inspector_search(inspector, &space).file->is_pending);
    skip_first_pause();
    assert_true(inspector_search(inspector, &space).file->is_pending);
    inspector_free(inspector);
    range_set_free(&space.current);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(names_come_back_after_workers_were_killed),
        IN_SCRATCH(a_file_that_is_forgotten_while_it_is_named_leaves_no_answers),
        IN_SCRATCH(tables_come_back_after_workers_were_killed),
        IN_SCRATCH(the_queue_of_tables_is_bounded),
        IN_SCRATCH(a_deleted_file_is_forgotten_with_its_tables),
        IN_SCRATCH(a_runtime_is_inspected_again_after_workers_were_killed),
    };

    if (is_worker_run(argc, argv)) {
        if (!access("kill", F_OK))
            raise(SIGKILL);
        return symbolizer_worker_main(argc, argv, NULL);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}

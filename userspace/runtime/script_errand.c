#include "runtime/script_errand.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "helper/parcel.h"
#include "process/credentials.h"
#include "process/identity.h"

#define COPY_STEP_BYTES (256 * KIB)

/* A process's start is known to a tick, and a build writes its files in any order. */
#define SAME_TIME_NS (50 * NS_PER_MS)

/* Keeps a map on a mount that hangs from holding up the other errands about its process. */
#define SCRIPT_SUBJECTS (UINT64_C(2) << 32)

struct script_request {
    struct runtime_script script;
    uint32_t pid;
};

struct map_search {
    const struct runtime_script *script;
    int root_fd;
    uint64_t started_unix_ns;
    struct found_script found;
};

/* No program can set the time of the last change, as it can that of the last write. */
static uint64_t changed_unix_ns(int fd)
{
    struct stat status;

    if (fstat(fd, &status))
        return 0;
    return (uint64_t)status.st_ctim.tv_sec * NS_PER_SECOND + (uint64_t)status.st_ctim.tv_nsec;
}

/* A map that changed after the process began may be that of a later build. But a program may build
 * a script and then load it, so a map that is as old as the script's file is left to the worker. So
 * is any PDB, which has an id. */
static void open_map(void *context)
{
    struct map_search *search = context;
    AUTO_FD int map_fd = file_open_regular(search->root_fd, search->script->map_path);

    if (map_fd < 0) {
        search->found = (struct found_script){SCRIPT_MAP_UNOPENED, errno, -1, -1};
        return;
    }

    uint64_t changed_ns = changed_unix_ns(map_fd) - SAME_TIME_NS;

    if (!search->script->is_assembly && changed_ns > search->started_unix_ns) {
        AUTO_FD int script_fd = file_open_regular(search->root_fd, search->script->path);

        if (changed_ns > changed_unix_ns(script_fd)) {
            search->found.outcome = SCRIPT_MAP_IS_NEWER;
            return;
        }
    }
    search->found.outcome = SCRIPT_FOUND;
    search->found.map_fd = TAKE_FD(map_fd);
}

static struct found_script find_map(const struct script_request *request, int process_fd)
{
    AUTO_FD int root_fd = openat(process_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct map_search search = {&request->script, root_fd, .found = {SCRIPT_GONE, 0, -1, -1}};
    struct process_identity identity;

    if (root_fd < 0 || !process_identity_read(request->pid, &identity))
        return search.found;
    search.started_unix_ns = identity.started_unix_ns;
    if (!credentials_run_as(process_fd, open_map, &search) &&
        !faccessat(process_fd, "status", F_OK, 0))
        search.found.outcome = SCRIPT_MAP_FORBIDDEN;

    /* Only with our own capabilities can a parcel be kept out of root's count. */
    if (search.found.outcome == SCRIPT_FOUND)
        search.found.map_fd = parcel_wrap_unless_local(search.found.map_fd);
    return search.found;
}

struct script_copy {
    const struct runtime_script *script;
    int memory_fd;
    int copy_fd; /* -1 where it failed */
};

static void *run_copy(void *argument)
{
    struct script_copy *copy = argument;
    const struct runtime_script *script = copy->script;
    AUTO_FD int fd = memfd_create("script", MFD_CLOEXEC);
    AUTO_FREE uint8_t *buffer = xreallocarray(NULL, COPY_STEP_BYTES, 1);

    for (size_t done = 0, len; done < script->bytes; done += len) {
        len = MIN(script->bytes - done, COPY_STEP_BYTES);
        if (pread(copy->memory_fd, buffer, len, (off_t)(script->address + done)) != (ssize_t)len ||
            write(fd, buffer, len) != (ssize_t)len)
            return NULL;
    }
    copy->copy_fd = TAKE_FD(fd);
    return NULL;
}

/* The loop waits for a helper that is running, but soon leaves one that sleeps. So a long copy is
 * made by another thread. */
static int copy_script(int memory_fd, const struct runtime_script *script)
{
    struct script_copy copy = {script, memory_fd, -1};
    pthread_t thread;

    if (script->bytes <= COPY_STEP_BYTES)
        run_copy(&copy);
    else if (!pthread_create(&thread, NULL, run_copy, &copy))
        pthread_join(thread, NULL);
    return copy.copy_fd;
}

/* The memory is opened last, so that the copy proves that the credentials were those of the program
 * that named the map. An older descriptor outlives an exec where another process shares the memory.
 */
static void fetch(const struct errand_message *message, struct errand_message *reply)
{
    const struct script_request *request = (const struct script_request *)message->data.items;
    struct found_script found = {SCRIPT_FOUND, 0, -1, -1};
    AUTO_FREE char *folder = xasprintf("/proc/%u", request->pid);
    AUTO_FD int process_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int fresh_fd = -1;
    int memory_fd = message->fds[0];

    if (*request->script.map_path) {
        found = find_map(request, process_fd);
        fresh_fd = openat(process_fd, "mem", O_RDONLY | O_CLOEXEC);
        memory_fd = fresh_fd;
    }
    if (found.outcome == SCRIPT_FOUND)
        found.copy_fd = copy_script(memory_fd, &request->script);
    if (found.outcome == SCRIPT_FOUND && found.copy_fd < 0) {
        found.outcome = SCRIPT_GONE;
        fd_close(&found.map_fd);
    }
    VEC_APPEND(&reply->data, &found, sizeof(found));
    errand_message_add_fd(reply, found.copy_fd);
    errand_message_add_fd(reply, found.map_fd);
}

enum errand_outcome script_errand_run(const struct target_memory *memory,
                                      const struct runtime_script *script,
                                      void (*done)(void *context, struct errand_message *reply),
                                      void *context, struct errand_message *reply)
{
    struct script_request request = {*script, memory->pid};
    struct errand errand = {fetch, SPAN_OF(request), {memory->fd}, .fd_count = 1, done, context};
    struct errand_subjects subjects = {.first = SCRIPT_SUBJECTS | memory->pid,
                                       .group = SCRIPT_SUBJECTS};

    return helpers_run(memory->helpers, subjects, &errand, reply);
}

struct found_script found_script_from_reply(struct errand_message *reply)
{
    struct found_script found = {SCRIPT_GONE, 0, -1, -1};

    if (!reply || reply->data.len != sizeof(found))
        return found;
    memcpy(&found, reply->data.items, sizeof(found));
    found.copy_fd = TAKE_FD(reply->fds[0]);
    found.map_fd = TAKE_FD(reply->fds[1]);
    return found;
}

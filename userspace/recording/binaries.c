#include "recording/binaries.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/loop.h"
#include "debuginfo/debug_paths.h"
#include "elf/elf_file.h"
#include "process/mapped_file.h"
#include "symbolize/identify_job.h"
#include "worker/worker.h"

#define VDSO_NAME "[vdso]"
#define IDENTIFY_TIMEOUT_NS (10 * NS_PER_SECOND)
#define MAX_WARNINGS 5
#define LINK_SLACK_NS (100 * NS_PER_MS)  /* between perf's making a folder and a link in it */
#define DATING_SLACK_NS (20 * NS_PER_MS) /* of a time that recording_origin gives */

static const char replaced_meanwhile[] = "it was replaced while perf recorded";

struct binaries {
    struct binaries_config config;
    struct event_base *loop;
    struct worker *worker;
    struct u64_map problems; /* texts, by the hash of a path */
    struct u64_map missing;  /* the surveyed files that were sought in vain, by their addresses */
    bool lacks_vdso;
};

struct identity {
    bool has_answer;
    bool is_binary; /* an ELF file that holds its code, unlike a debug file */
    char build_id[ELF_BUILD_ID_TEXT_BYTES];
};

struct error *binaries_new(const struct binaries_config *config, struct binaries **out)
{
    struct event_base *loop;

    /* The pipeline asks from inside its own loop, and waits for the answer. */
    TRY(loop_new(&loop));
    *out = xcalloc(1, sizeof(**out));
    **out = (struct binaries){
        .config = *config, .loop = loop, .worker = worker_new(loop, WORKER_IDLE_NS)};
    return NULL;
}

void binaries_free(struct binaries *binaries)
{
    if (!binaries)
        return;
    worker_free(binaries->worker);
    loop_release(&binaries->loop);
    u64_map_free(&binaries->problems);
    u64_map_free(&binaries->missing);
    free(binaries);
}

static void on_identity(void *context, const struct worker_result *result)
{
    struct identity *identity = context;
    struct cursor reply = cursor_over(result->reply);
    const char *build_id = result->outcome == WORKER_REPLIED ? cursor_string(&reply) : "";

    identity->has_answer = true;
    identity->is_binary = result->outcome == WORKER_REPLIED && !cursor_left(&reply);
    if (identity->is_binary && debug_is_build_id(build_id))
        memcpy(identity->build_id, build_id, strlen(build_id));
}

static struct identity identify(struct binaries *binaries, int fd)
{
    struct identity identity = {0};
    struct worker_request job = {
        .job = WORKER_JOB_IDENTIFY,
        .fds = {fd},
        .fd_count = 1,
        .max_reply_bytes = IDENTIFY_MAX_REPLY_BYTES,
        .timeout_ns = IDENTIFY_TIMEOUT_NS,
        .done = on_identity,
        .context = &identity,
    };

    if (fd < 0)
        return identity;
    worker_submit(binaries->worker, &job);
    while (!identity.has_answer)
        event_base_loop(binaries->loop, EVLOOP_ONCE);
    return identity;
}

static bool has_build_id(struct binaries *binaries, int fd, const char *build_id)
{
    return recorded_id_matches(build_id, identify(binaries, fd).build_id);
}

static int open_copy(struct binaries *binaries, const char *path, const char *build_id)
{
    struct debug_origin origin = {binaries->config.debug, -1, AT_FDCWD, path};
    AUTO(debug_paths_free) struct debug_paths candidates = {0};

    debug_paths_of_binary(&origin, build_id, &candidates);
    VEC_FOR_EACH(candidate, &candidates) {
        AUTO_FD int fd = debug_path_open(&origin, candidate);

        if (has_build_id(binaries, fd, build_id))
            return TAKE_FD(fd);
    }
    return -1;
}

/* perf fills its cache with hard links, and making one moves a file's change time. */
static bool was_changed_by_caching(const struct stat *status, const char *build_id)
{
    AUTO_FREE char *folder_path = debug_perf_cache_path(build_id, "/.");
    AUTO_FD int folder = folder_path ? open(folder_path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct stat link;

    return folder >= 0 && !fstatat(folder, "elf", &link, 0) && link.st_dev == status->st_dev &&
           link.st_ino == status->st_ino &&
           timespec_to_ns(status->st_ctim) - file_birth_ns(folder) < LINK_SLACK_NS;
}

/* Returns NULL, or why `fd` may not be the mapped file. */
static const char *doubt_inode(struct binaries *binaries, const struct surveyed_file *file, int fd,
                               const struct stat *status)
{
    const struct recording_origin *origin = binaries->config.origin;
    uint64_t mapped_ns = recording_origin_unix_ns(origin, file->first_mapped_ns);

    /* One answer for all three, so that it tells the recording's owner nothing. */
    if (fd < 0 || !recording_origin_may_see(origin, fd) ||
        !recording_origin_has_inode(fd, &file->inode))
        return "the recording has no build ID for it, and the mapped file is no longer there";

    struct identity identity = identify(binaries, fd);

    if (!identity.is_binary)
        return "it is no ELF file that can be read";
    if (timespec_to_ns(status->st_ctim) <= mapped_ns ||
        (timespec_to_ns(status->st_mtim) <= mapped_ns &&
         was_changed_by_caching(status, identity.build_id)))
        return NULL;
    return "the recording has no build ID for it, and it may have changed since; "
           "`perf record --buildid-mmap` records one";
}

/* perf reads the build IDs that it lists when it finishes, from whatever has the path by then. */
static bool was_replaced_meanwhile(const struct binaries *binaries,
                                   const struct surveyed_file *file, const struct stat *status)
{
    const struct recording_origin *origin = binaries->config.origin;
    uint64_t written_ns = timespec_to_ns(status->st_mtim);

    return status->st_dev == file->inode.device &&
           written_ns > recording_origin_unix_ns(origin, file->first_mapped_ns) + DATING_SLACK_NS &&
           written_ns < recording_origin_unix_ns(origin, binaries->config.survey->end_ns);
}

static const char *build_id_of(const struct surveyed_path *path, const struct surveyed_file *file)
{
    if (file && file->build_id[0])
        return file->build_id;
    return path && !path->is_ambiguous ? path->listed_id : "";
}

static int give_up(struct binaries *binaries, const char *path, const char *problem)
{
    u64_map_put(&binaries->problems, hash_bytes(path, strlen(path)), (void *)problem);
    return -1;
}

static int search(struct binaries *binaries, const struct code_region *region,
                  const struct surveyed_file *file)
{
    const struct survey *survey = binaries->config.survey;
    const char *build_id = build_id_of(survey_path(survey, region->name), file);
    struct stat status;
    AUTO_FD int fd = recording_origin_open(region->name, &status);

    if (!*build_id) {
        const char *doubt = doubt_inode(binaries, file, fd, &status);

        return doubt ? give_up(binaries, region->name, doubt) : TAKE_FD(fd);
    }
    if (has_build_id(binaries, fd, build_id)) {
        if (!file->build_id[0] && was_replaced_meanwhile(binaries, file, &status))
            return give_up(binaries, region->name, replaced_meanwhile);
        return TAKE_FD(fd);
    }

    int copy = open_copy(binaries, region->name, build_id);

    return copy >= 0 ? copy
                     : give_up(binaries, region->name,
                               "no file there or in perf's cache has the recorded build ID");
}

int binaries_open(struct binaries *binaries, const struct code_region *region)
{
    const struct surveyed_file *file = survey_file(binaries->config.survey, region);

    if (!file)
        return give_up(binaries, region->name, "the recording has too many files");
    if (u64_map_get(&binaries->missing, (uintptr_t)file))
        return -1;

    int fd = search(binaries, region, file);

    if (fd < 0)
        u64_map_put(&binaries->missing, (uintptr_t)file, (void *)file);
    return fd;
}

int binaries_open_vdso(struct binaries *binaries, struct recorded_kernel *kernel)
{
    if (binaries->lacks_vdso)
        return -1;

    const char *build_id = build_id_of(survey_path(binaries->config.survey, VDSO_NAME), NULL);
    AUTO_FD int own = mapped_file_open_vdso();

    if (*build_id ? has_build_id(binaries, own, build_id) : recorded_kernel_is_same_build(kernel))
        return TAKE_FD(own);

    int copy = open_copy(binaries, VDSO_NAME, build_id);

    binaries->lacks_vdso = copy < 0;
    return copy;
}

void binaries_explain(const struct binaries *binaries, struct profile *profile,
                      const struct notice_sink *notices)
{
    AUTO(intern_free) struct intern told = {0};

    VEC_FOR_EACH(mapping, &profile->mappings) {
        const char *name = profile_string(profile, mapping->path);
        const char *problem = u64_map_get(&binaries->problems, hash_bytes(name, strlen(name)));
        const struct surveyed_path *path = survey_path(binaries->config.survey, name);
        uint32_t count = intern_count(&told);

        if (!problem || mapping->build_id)
            continue;
        if (intern_add(&told, name, strlen(name)) == count)
            notice_masked(notices, count < MAX_WARNINGS ? NOTICE_WARNING : NOTICE_DEBUG,
                          "%.300s has no names: %s", name, problem);
        if (path && !path->is_ambiguous && problem != replaced_meanwhile)
            mapping->build_id = profile_add_string(profile, build_id_of(path, path->first));
    }
    if (intern_count(&told) > MAX_WARNINGS)
        notice(notices, NOTICE_WARNING, "%u more files have no names; -v lists them",
               intern_count(&told) - MAX_WARNINGS);
}

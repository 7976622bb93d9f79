#include "capture/perf/task_cgroups.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "capture/target.h"
#include "process/cgroup.h"
#include "process/proc.h"

#define TEXT_MAX_BYTES (64 * KIB)
#define MOUNTS_MAX_BYTES (64 * MIB)
#define MAX_KEPT 4096
#define ROOT_NUMBER 1

/* Gives the rest of `path`, or NULL where that is not `folder` or below it. */
static const char *below(const char *path, const char *folder)
{
    size_t len = strcmp(folder, "/") ? strlen(folder) : 0;

    return !strncmp(path, folder, len) && (!path[len] || path[len] == '/') ? path + len : NULL;
}

/* /proc gives the shortest way from the top of our cgroup namespace, which may first lead up. */
static bool leaves_namespace(const char *path)
{
    return below(path, "/..");
}

/* A line of mountinfo has the cgroup at the mount's top, then the mount point, as fields 4 and 5.
 */
static char *path_in_hierarchy(const char *folder, char *mounts)
{
    char *path = NULL;

    for (char *line; (line = strsep(&mounts, "\n"));) {
        char *fields[5];

        if (!strstr(line, " - cgroup2 "))
            continue;
        for (size_t i = 0; i < ARRAY_LEN(fields); i++)
            fields[i] = strsep(&line, " ");

        const char *rest = fields[4] ? below(folder, fields[4]) : NULL;

        if (rest) {
            free(path);
            path = xasprintf("%s%s", strcmp(fields[3], "/") || !*rest ? fields[3] : "", rest);
        }
    }
    return path;
}

static struct error *find_target_path(const char *given, char **out)
{
    AUTO_FD int fd = -1;
    AUTO_BYTES struct bytes mounts = {0};

    TRY(target_open_cgroup(given, &fd));
    TRY(file_read("/proc/self/mountinfo", MOUNTS_MAX_BYTES, &mounts));

    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", fd);
    AUTO_FREE char *folder = realpath(link, NULL);

    *out = folder ? path_in_hierarchy(folder, (char *)mounts.items) : NULL;
    if (*out && leaves_namespace(*out))
        return error_new(
            "cgroup %s: it was mounted outside our cgroup namespace, so --backend perf "
            "cannot tell its tasks; use --container, or `--cgroupns=host`",
            given);
    return *out ? NULL : error_new("cgroup %s: cannot tell its path from its mount", given);
}

struct error *task_cgroups_open(struct task_cgroups *cgroups, const struct capture_target *target)
{
    *cgroups = (struct task_cgroups){
        .target = target,
        .unknown.is_in_target = !target->cgroup_path && !target->container_id,
    };
    return target->cgroup_path ? find_target_path(target->cgroup_path, &cgroups->target_path)
                               : NULL;
}

static void forget_all(struct task_cgroups *cgroups)
{
    U64_MAP_FOR_EACH(slot, &cgroups->by_text) {
        VEC_FREE(&((struct task_cgroup *)slot->value)->names);
        free(slot->value);
    }
    u64_map_free(&cgroups->by_text);
    u64_map_free(&cgroups->by_number);
}

void task_cgroups_close(struct task_cgroups *cgroups)
{
    forget_all(cgroups);
    u64_map_free(&cgroups->by_task);
    free(TAKE(cgroups->target_path));
}

void task_cgroups_expire(struct task_cgroups *cgroups)
{
    u64_map_free(&cgroups->by_task);
    if (cgroups->by_text.len > MAX_KEPT || cgroups->by_number.len > MAX_KEPT)
        forget_all(cgroups);
}

/* The path in the hierarchy that has the controller, where "" stands for cgroup v2. Each line of
 * `text` is NUMBER:CONTROLLER,...:PATH. */
static char *path_of(const char *text, const char *controller)
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        for (char *list = strsep(&line, ":"), *name; line && (name = strsep(&list, ","));) {
            if (!strcmp(name, controller))
                return xstrdup(line);
        }
    }
    return xstrdup("/");
}

/* Innermost first; then an empty name, and a byte that says that none is missing. */
static void put_names(struct bytes *names, char *path)
{
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        if (slash[1])
            VEC_APPEND(names, slash + 1, strlen(slash + 1) + 1);
    }
    VEC_APPEND(names, "\0\1", 2);
}

/* As in the BPF sampler, the label is the v2 cgroup, or where that is the root, a v1 one. */
static struct task_cgroup *parse(const struct task_cgroups *cgroups, const char *text)
{
    static const char *const v1_controllers[] = {"pids", "memory", "cpu"};
    const char *container = cgroups->target->container_id;
    struct task_cgroup *cgroup = xcalloc(1, sizeof(*cgroup));
    AUTO_FREE char *path = path_of(text, "");

    cgroup->is_in_target =
        !cgroups->target_path || (below(path, cgroups->target_path) && !leaves_namespace(path));
    for (size_t i = 0; i < ARRAY_LEN(v1_controllers) && !strcmp(path, "/"); i++) {
        free(path);
        path = path_of(text, v1_controllers[i]);
    }
    cgroup->is_in_target &= !container || cgroup_is_in_container(path, container);
    if (strcmp(path, "/") != 0) {
        cgroup->hash = hash_bytes(path, strlen(path)) | 1;
        put_names(&cgroup->names, path);
    }
    return cgroup;
}

static struct task_cgroup *read_cgroup(struct task_cgroups *cgroups, uint32_t tid)
{
    AUTO_BYTES struct bytes text = {0};

    if (!proc_read_entry(tid, "cgroup", TEXT_MAX_BYTES, &text))
        return NULL;

    uint64_t key = hash_bytes(text.items, text.len);
    struct task_cgroup *cgroup = u64_map_get(&cgroups->by_text, key);

    if (!cgroup) {
        cgroup = parse(cgroups, (const char *)text.items);
        u64_map_put(&cgroups->by_text, key, cgroup);
    }
    return cgroup;
}

const struct task_cgroup *task_cgroups_find(struct task_cgroups *cgroups, const struct sample *head,
                                            uint64_t number)
{
    uint64_t key = hash_combine(hash_combine(hash_combine(0, head->tid), head->image), number);
    struct task_cgroup *cgroup = u64_map_get(&cgroups->by_task, key);

    if (cgroup)
        return cgroup;
    cgroup = read_cgroup(cgroups, head->tid ?: head->pid);
    /* Tasks in the root of that hierarchy may be anywhere in the others. */
    if (cgroup && number > ROOT_NUMBER && !u64_map_get(&cgroups->by_number, number))
        u64_map_put(&cgroups->by_number, number, cgroup);
    cgroup = cgroup ?: u64_map_get(&cgroups->by_number, number) ?: &cgroups->unknown;
    u64_map_put(&cgroups->by_task, key, cgroup);
    return cgroup;
}

#include "agent/pods/pods_logs.h"

#include <dirent.h>
#include <errno.h>
#include <event2/event.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/file.h"
#include "process/cgroup.h"

struct pods_logs {
    char *folder;
    struct pods_table *table;
    int changes_fd;
    struct event *changed;
};

/* Cuts `text` at its last `separator`, and returns what followed, or NULL. */
static char *cut_last(char *text, char separator)
{
    char *at = text ? strrchr(text, separator) : NULL;

    if (at)
        *at++ = 0;
    return at;
}

/* A link leads to .../NAMESPACE_POD_UID/CONTAINER/N.log. That names the pod even where the link's
 * own name was cut short. */
static void read_target(struct pods_table *table, char *target, struct pod_names *names)
{
    cut_last(target, '/');
    cut_last(target, '/');

    char *folder = cut_last(target, '/');

    names->uid = cut_last(folder, '_');
    names->pod = cut_last(folder, '_');
    names->namespace = folder;
    pods_table_put(table, names->uid, names);
}

/* `name` is POD_NAMESPACE_CONTAINER-ID.log. */
static void read_link(struct pods_table *table, int folder_fd, char *name)
{
    char target[PATH_MAX] = {0};
    struct pod_names names = {0};

    if (readlinkat(folder_fd, name, target, sizeof(target) - 1) > 0)
        read_target(table, target, &names);

    const char *extension = cut_last(name, '.');
    const char *id = cut_last(name, '-');

    names.container = cut_last(name, '_');
    names.namespace = cut_last(name, '_');
    names.pod = name;
    if (!names.uid)
        names.uid = id;
    if (extension && !strcmp(extension, "log") && id && strlen(id) == CONTAINER_ID_DIGITS)
        pods_table_put(table, id, &names);
}

void pods_logs_scan(struct pods_logs *logs)
{
    DIR *folder = opendir(logs->folder);

    if (!folder)
        return;
    pods_table_begin_list(logs->table);
    for (struct dirent *entry; (entry = readdir(folder));) {
        AUTO_FREE char *name = xstrdup(entry->d_name);

        read_link(logs->table, dirfd(folder), name);
    }
    closedir(folder);
    pods_table_end_list(logs->table, clock_ns(CLOCK_MONOTONIC));
}

static void on_change(evutil_socket_t fd, short what, void *context)
{
    char events[16 * KIB];

    (void)what;
    if (read(fd, events, sizeof(events)) > 0)
        pods_logs_scan(context);
}

struct error *pods_logs_new(struct event_base *loop, const char *folder, struct pods_table *table,
                            struct pods_logs **out)
{
    DIR *probe = opendir(folder);

    if (!probe)
        return error_errno(errno, "pod logs %s", folder);
    closedir(probe);

    struct pods_logs *logs = xcalloc(1, sizeof(*logs));

    logs->folder = xstrdup(folder);
    logs->table = table;
    /* A busy node can run out of watches. That costs only pods that are gone by the next scan. */
    logs->changes_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (logs->changes_fd >= 0 &&
        inotify_add_watch(logs->changes_fd, folder, IN_CREATE | IN_MOVED_TO) >= 0)
        logs->changed = event_new(loop, logs->changes_fd, EV_READ | EV_PERSIST, on_change, logs);
    if (logs->changed)
        event_add(logs->changed, NULL);
    pods_logs_scan(logs);
    *out = logs;
    return NULL;
}

void pods_logs_free(struct pods_logs *logs)
{
    if (!logs)
        return;
    if (logs->changed)
        event_free(logs->changed);
    fd_close(&logs->changes_fd);
    free(logs->folder);
    free(logs);
}

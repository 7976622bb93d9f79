#include "process/credentials.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

#define READS_ANY_FILE (1u << CAP_DAC_OVERRIDE | 1u << CAP_DAC_READ_SEARCH)
#define IDS_BEFORE_THAT_FOR_FILES 3

struct credentials {
    uid_t user;
    gid_t group;
    VEC(gid_t) groups;
    bool reads_any_file;
};

struct task {
    struct credentials credentials;
    void (*action)(void *context);
    void *context;
    bool has_run;
};

/* What follows the key of a line of /proc/PID/status, or NULL. */
static char *value_of(const struct bytes *status, const char *key)
{
    char *line = strstr((char *)status->items, key);

    return line ? line + strlen(key) : NULL;
}

static uint32_t id_for_files(char *ids)
{
    for (int i = 0; i < IDS_BEFORE_THAT_FOR_FILES; i++)
        (void)strtoul(ids, &ids, 10);
    return (uint32_t)strtoul(ids, NULL, 10);
}

static bool shares_user_namespace(int process_fd)
{
    struct stat theirs;
    struct stat ours;

    return !fstatat(process_fd, "ns/user", &theirs, 0) && !stat("/proc/self/ns/user", &ours) &&
           theirs.st_ino == ours.st_ino;
}

static bool read_credentials(int process_fd, struct credentials *out)
{
    AUTO_FD int fd = openat(process_fd, "status", O_RDONLY | O_CLOEXEC);
    AUTO_BYTES struct bytes status = {0};
    AUTO_ERROR struct error *error = fd_read_all(fd, MIB, &status);

    if (error)
        return false;

    char *users = value_of(&status, "\nUid:");
    char *main_groups = value_of(&status, "\nGid:");
    char *groups = value_of(&status, "\nGroups:");
    char *capabilities = value_of(&status, "\nCapEff:");

    if (!users || !main_groups || !groups || !capabilities)
        return false;
    out->user = id_for_files(users);
    out->group = id_for_files(main_groups);
    while (strspn(groups += strspn(groups, " \t"), "0123456789"))
        VEC_PUSH(&out->groups, (gid_t)strtoul(groups, &groups, 10));
    out->reads_any_file =
        strtoull(capabilities, NULL, 16) & READS_ANY_FILE && shares_user_namespace(process_fd);
    return true;
}

/* The kernel keeps groups in order. */
static bool has_groups(const struct credentials *credentials)
{
    size_t count = credentials->groups.len;
    AUTO_FREE gid_t *ours = xcalloc(count + 1, sizeof(*ours));

    return getgroups((int)count + 1, ours) == (int)count &&
           (!count || !memcmp(ours, credentials->groups.items, count * sizeof(*ours)));
}

/* Plain system calls change only this thread; the C library's would change all. */
static bool take_on(const struct credentials *credentials)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (!has_groups(credentials) &&
        syscall(SYS_setgroups, credentials->groups.len, credentials->groups.items))
        return false;
    syscall(SYS_setfsgid, credentials->group);
    syscall(SYS_setfsuid, credentials->user);
    /* Those two report no failure, but give the present ID. */
    if ((gid_t)syscall(SYS_setfsgid, -1) != credentials->group ||
        (uid_t)syscall(SYS_setfsuid, -1) != credentials->user || syscall(SYS_capget, &header, sets))
        return false;
    sets[0].effective = credentials->reads_any_file ? sets[0].permitted & READS_ANY_FILE : 0;
    sets[1].effective = 0;
    return !syscall(SYS_capset, &header, sets);
}

static void *run_task(void *argument)
{
    struct task *task = argument;

    task->has_run = take_on(&task->credentials);
    if (task->has_run)
        task->action(task->context);
    return NULL;
}

bool credentials_run_as(int process_fd, void (*action)(void *context), void *context)
{
    struct task task = {.action = action, .context = context};
    pthread_t thread;

    if (read_credentials(process_fd, &task.credentials) &&
        !pthread_create(&thread, NULL, run_task, &task))
        pthread_join(thread, NULL);
    VEC_FREE(&task.credentials.groups);
    return task.has_run;
}

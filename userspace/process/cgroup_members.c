#include "process/cgroup_members.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "process/cgroup.h"
#include "process/proc.h"

#define TEXT_MAX_BYTES (4 * MIB)
#define MAX_FOLDERS 4096

/* Returns false where the folder is no cgroup. */
static bool add_own_members(const char *folder, struct id_list *pids)
{
    AUTO_FREE char *path = xasprintf("%s/cgroup.procs", folder);
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *unread = file_read(path, TEXT_MAX_BYTES, &text);

    for (char *rest = unread ? NULL : (char *)text.items; rest && pids->len < CGROUP_MEMBERS_MAX;) {
        uint32_t pid = (uint32_t)strtoul(strsep(&rest, "\n"), NULL, 10);

        if (pid)
            VEC_PUSH(pids, pid);
    }
    return !unread;
}

void cgroup_members(int folder_fd, struct id_list *pids)
{
    AUTO_VEC VEC(char *) folders = {0};

    VEC_PUSH(&folders, xasprintf("/proc/self/fd/%d", folder_fd));
    for (size_t i = 0; i < folders.len; i++) {
        AUTO_FREE char *folder = folders.items[i];
        DIR *listing = add_own_members(folder, pids) ? opendir(folder) : NULL;

        if (!listing)
            continue;
        for (struct dirent *entry; folders.len < MAX_FOLDERS && (entry = readdir(listing));) {
            if (entry->d_type == DT_DIR && entry->d_name[strspn(entry->d_name, ".")])
                VEC_PUSH(&folders, xasprintf("%s/%s", folder, entry->d_name));
        }
        closedir(listing);
    }
}

static bool is_in_container(uint32_t pid, const char *id_prefix)
{
    AUTO_BYTES struct bytes text = {0};

    if (!proc_read_entry(pid, "cgroup", TEXT_MAX_BYTES, &text))
        return false;
    for (char *rest = (char *)text.items; rest;) {
        if (cgroup_is_in_container(strsep(&rest, "\n"), id_prefix))
            return true;
    }
    return false;
}

void cgroup_members_of_container(const char *id_prefix, struct id_list *pids)
{
    AUTO_VEC struct id_list all = {0};

    proc_list_processes(&all);
    VEC_FOR_EACH(pid, &all) {
        if (pids->len < CGROUP_MEMBERS_MAX && is_in_container(*pid, id_prefix))
            VEC_PUSH(pids, *pid);
    }
}

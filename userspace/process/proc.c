#include "process/proc.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"

#define MAPS_MAX_BYTES (64 * MIB)
#define STATUS_MAX_BYTES (1 * MIB)
#define PROC_PATH_BYTES 48
#define DELETED " (deleted)"

bool proc_read_entry(uint32_t id, const char *entry, size_t max_bytes, struct bytes *out)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%u/%s", id, entry);

    AUTO_ERROR struct error *error = file_read(path, max_bytes, out);

    if (error)
        out->len = 0;
    return out->len > 0;
}

void proc_trim_deleted(char *path)
{
    size_t len = strlen(path);

    if (len > strlen(DELETED) && !strcmp(path + len - strlen(DELETED), DELETED))
        path[len - strlen(DELETED)] = '\0';
}

/* Reads a number and the separator after it. */
static bool take_number(char **at, int base, char separator, uint64_t *value)
{
    char *end;

    *value = strtoull(*at, &end, base);
    if (end == *at || (*end && *end != separator))
        return false;
    *at = *end ? end + 1 : end;
    return true;
}

/* "start-end rwxp offset major:minor inode   name" */
static bool parse_line(char *at, struct code_region *region, bool *is_code)
{
    const size_t permissions_len = strlen("rwxp ");
    uint64_t major;
    uint64_t minor;

    if (!take_number(&at, 16, '-', &region->start) || !take_number(&at, 16, ' ', &region->end) ||
        strnlen(at, permissions_len) < permissions_len || region->start >= region->end)
        return false;
    *is_code = at[2] == 'x';
    region->is_shared = at[3] == 's';
    at += permissions_len;
    if (!take_number(&at, 16, ' ', &region->file_offset) || !take_number(&at, 16, ':', &major) ||
        !take_number(&at, 16, ' ', &minor) || !take_number(&at, 10, ' ', &region->inode.number))
        return false;
    at += strspn(at, " ");
    proc_trim_deleted(at);
    region->inode.device = makedev(major, minor);
    region->name = at;
    return true;
}

void proc_maps_parse(struct proc_maps *maps)
{
    struct code_region before = {0};

    for (char *rest = (char *)maps->text.items; rest;) {
        struct code_region region = {0};
        bool is_code;

        if (!parse_line(strsep(&rest, "\n"), &region, &is_code))
            continue;
        if (is_code && code_region_is_anonymous(&region) && before.end == region.start &&
            before.inode.number && !before.is_shared && !code_region_is_anonymous(&before))
            VEC_PUSH(&maps->after_files, {maps->regions.len, before});
        if (is_code)
            VEC_PUSH(&maps->regions, region);
        before = region;
    }
}

bool proc_own_inode_at(uint64_t address, struct inode_id *out)
{
    AUTO_BYTES struct bytes text = {0};

    if (!proc_read_entry((uint32_t)getpid(), "maps", MAPS_MAX_BYTES, &text))
        return false;
    for (char *rest = (char *)text.items; rest;) {
        struct code_region region = {0};
        bool is_code;

        if (parse_line(strsep(&rest, "\n"), &region, &is_code) && region.start == address) {
            *out = region.inode;
            return true;
        }
    }
    return false;
}

uint32_t proc_other_thread(uint32_t pid)
{
    char path[PROC_PATH_BYTES];
    uint32_t tid = pid;

    snprintf(path, sizeof(path), "/proc/%u/task", pid);

    DIR *threads = opendir(path);

    if (!threads)
        return pid;
    for (struct dirent *entry; tid == pid && (entry = readdir(threads));) {
        if (entry->d_name[0] != '.')
            tid = (uint32_t)strtoul(entry->d_name, NULL, 10);
    }
    closedir(threads);
    return tid;
}

bool proc_maps_read_text(uint32_t pid, struct bytes *text, bool *leader_has_exited)
{
    *leader_has_exited = !proc_read_entry(pid, "maps", MAPS_MAX_BYTES, text);
    return !*leader_has_exited ||
           proc_read_entry(proc_other_thread(pid), "maps", MAPS_MAX_BYTES, text);
}

bool proc_maps_read(uint32_t pid, struct proc_maps *maps)
{
    if (!proc_maps_read_text(pid, &maps->text, &maps->leader_has_exited))
        return false;
    proc_maps_parse(maps);
    return maps->regions.len > 0;
}

void proc_maps_free(struct proc_maps *maps)
{
    VEC_FREE(&maps->text);
    VEC_FREE(&maps->regions);
    VEC_FREE(&maps->after_files);
}

uint32_t proc_thread_count(uint32_t pid)
{
    const nlink_t links_of_empty_folder = 2;
    char path[PROC_PATH_BYTES];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%u/task", pid);
    if (stat(path, &status) || status.st_nlink < links_of_empty_folder)
        return 0;
    return (uint32_t)(status.st_nlink - links_of_empty_folder);
}

uint32_t proc_pid_of_thread(uint32_t tid)
{
    AUTO_BYTES struct bytes status = {0};

    if (!proc_read_entry(tid, "status", STATUS_MAX_BYTES, &status))
        return 0;

    const char *field = strstr((const char *)status.items, "\nTgid:");

    return field ? (uint32_t)strtoul(field + strlen("\nTgid:"), NULL, 10) : 0;
}

char *proc_executable(uint32_t pid)
{
    AUTO_FREE char *link = xasprintf("/proc/%u/exe", pid);
    char path[PATH_MAX] = {0};

    if (readlink(link, path, sizeof(path) - 1) <= 0)
        return NULL;
    proc_trim_deleted(path);
    return xstrdup(path);
}

static void list_numbers(const char *path, struct id_list *out)
{
    DIR *folder = opendir(path);

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        uint32_t number = (uint32_t)strtoul(entry->d_name, NULL, 10);

        if (number)
            VEC_PUSH(out, number);
    }
    closedir(folder);
}

void proc_list_processes(struct id_list *out)
{
    list_numbers("/proc", out);
}

void proc_list_threads(uint32_t pid, struct id_list *out)
{
    AUTO_FREE char *path = xasprintf("/proc/%u/task", pid);

    list_numbers(path, out);
}

bool proc_read_memory(uint32_t tid, uint64_t address, void *out, size_t len)
{
    struct iovec ours = {out, len};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    struct iovec theirs = {(void *)(uintptr_t)address, len};

    errno = 0;
    return process_vm_readv((pid_t)tid, &ours, 1, &theirs, 1, 0) == (ssize_t)len;
}

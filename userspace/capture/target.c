#include "capture/target.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "process/cgroup.h"
#include "process/cgroup_members.h"
#include "process/proc.h"
#include "sampler.skel.h"

static bool is_on(int fd, long magic)
{
    struct statfs file_system;

    return fd >= 0 && !fstatfs(fd, &file_system) && file_system.f_type == magic;
}

struct error *target_open_cgroup(const char *path, int *out)
{
    static const char *const roots[] = {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"};
    int first_errno = 0;

    for (size_t i = 0; *path && i < ARRAY_LEN(roots); i++) {
        AUTO_FREE char *folder = xasprintf("%s%s", roots[i], path);
        AUTO_FD int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        if (fd < 0 && !i)
            first_errno = errno;
        if (!i && is_on(fd, CGROUP_SUPER_MAGIC))
            return error_new(
                "cgroup %s: a folder of cgroup v1, and --cgroup needs cgroup v2; use --container "
                "or --pid, or record everything and filter by the cgroup label",
                path);
        if (is_on(fd, CGROUP2_SUPER_MAGIC)) {
            *out = TAKE_FD(fd);
            return NULL;
        }
    }
    if (first_errno)
        return error_errno(first_errno, "cgroup %s", path);
    return error_new("cgroup %s: not a folder of the cgroup v2 file system; "
                     "`findmnt -t cgroup2` shows where that is",
                     path);
}

struct error *target_check(const struct capture_target *target)
{
    AUTO_FD int cgroup_fd = -1;

    VEC_FOR_EACH(pid, &target->pids) {
        uint32_t owner = proc_pid_of_thread(*pid);

        if (!owner)
            return error_new("PID %u: no such process", *pid);
        if (owner != *pid)
            return error_new("PID %u: that is a thread; use --tid %u, or --pid %u for its process",
                             *pid, *pid, owner);
    }
    VEC_FOR_EACH(tid, &target->tids) {
        if (!proc_pid_of_thread(*tid))
            return error_new("TID %u: no such thread", *tid);
    }
    if (target->container_id)
        TRY(cgroup_require_container(target->container_id));
    return target->cgroup_path ? target_open_cgroup(target->cgroup_path, &cgroup_fd) : NULL;
}

void target_list_processes(const struct capture_target *target, struct id_list *out)
{
    VEC_APPEND(out, target->pids.items, target->pids.len);
    VEC_FOR_EACH(tid, &target->tids) {
        uint32_t pid = proc_pid_of_thread(*tid);

        if (pid)
            VEC_PUSH(out, pid);
    }
    if (!out->len && target->container_id) {
        cgroup_members_of_container(target->container_id, out);
    } else if (!out->len && target->cgroup_path) {
        AUTO_FD int fd = -1;
        AUTO_ERROR struct error *gone = target_open_cgroup(target->cgroup_path, &fd);

        if (!gone)
            cgroup_members(fd, out);
    }
}

static bool has_name(uint32_t pid, struct pattern *pattern)
{
    AUTO_BYTES struct bytes text = {0};
    char name[COMM_BYTES + 1] = {0};

    if (!proc_read_entry(pid, "comm", 4 * COMM_BYTES, &text) || !text.len)
        return false;
    memcpy(name, text.items, MIN(text.len - 1, COMM_BYTES)); /* it ends in a newline */
    return pattern_matches(pattern, name);
}

void target_list_running(const struct capture_target *target, struct id_list *out)
{
    AUTO_VEC struct id_list all = {0};
    struct pattern *pattern = NULL;
    AUTO_ERROR struct error *error =
        target->comm_regex ? pattern_compile(target->comm_regex, &pattern) : NULL;

    if (target->pids.len || target->tids.len || target->container_id || target->cgroup_path)
        target_list_processes(target, &all);
    else if (!target->follows_command)
        proc_list_processes(&all);
    VEC_FOR_EACH(pid, &all) {
        if (!error && (!pattern || has_name(*pid, pattern)))
            VEC_PUSH(out, *pid);
    }
    pattern_free(pattern);
}

bool target_has_process(const struct capture_target *target, uint32_t pid)
{
    AUTO_VEC struct id_list named = {0};
    bool is_in = !(target->pids.len || target->tids.len || target->container_id ||
                   target->cgroup_path || target->follows_command);

    target_list_processes(target, &named);
    VEC_FOR_EACH(member, &named)
        is_in |= *member == pid;
    if (!is_in || !target->comm_regex)
        return is_in;

    struct pattern *pattern = NULL;
    AUTO_ERROR struct error *error = pattern_compile(target->comm_regex, &pattern);

    is_in = !error && has_name(pid, pattern);
    pattern_free(pattern);
    return is_in;
}

static void bitmap_set(struct shared_array *bitmap, uint32_t id)
{
    if (bitmap->items && id <= CAPTURE_MAX_PID)
        __atomic_fetch_or((uint64_t *)bitmap->items + id / 64, 1ULL << id % 64, __ATOMIC_SEQ_CST);
}

static struct error *set_cgroup(const struct sampler *sampler, const char *path)
{
    AUTO_FD int fd = -1;
    uint32_t index = 0;
    struct stat folder;

    TRY(target_open_cgroup(path, &fd));
    if (fstat(fd, &folder) ||
        bpf_map_update_elem(bpf_map__fd(sampler->bpf->maps.target_cgroup), &index, &fd, BPF_ANY))
        return error_errno(errno, "cgroup %s", path);
    sampler->bpf->bss->target_cgroup_id = folder.st_ino;
    return NULL;
}

struct error *target_filter_open(struct target_filter *filter, const struct capture_target *target,
                                 struct sampler *sampler)
{
    *filter = (struct target_filter){.target = target, .sampler = sampler};
    if (target->pids.len || target->follows_command)
        TRY(shared_array_map(&filter->pids, sampler->bpf->maps.target_pids));
    if (target->tids.len)
        TRY(shared_array_map(&filter->tids, sampler->bpf->maps.target_tids));
    VEC_FOR_EACH(pid, &target->pids)
        bitmap_set(&filter->pids, *pid);
    VEC_FOR_EACH(tid, &target->tids)
        bitmap_set(&filter->tids, *tid);
    if (target->comm_regex)
        TRY(pattern_compile(target->comm_regex, &filter->comm_pattern));
    return target->cgroup_path ? set_cgroup(sampler, target->cgroup_path) : NULL;
}

void target_filter_close(struct target_filter *filter)
{
    shared_array_unmap(&filter->pids);
    shared_array_unmap(&filter->tids);
    pattern_free(filter->comm_pattern);
    *filter = (struct target_filter){0};
}

void target_filter_add_pid(struct target_filter *filter, uint32_t pid)
{
    bitmap_set(&filter->pids, pid);
}

bool target_filter_has_pid(const struct target_filter *filter, uint32_t pid)
{
    const volatile uint64_t *words = filter->pids.items;

    return words && pid <= CAPTURE_MAX_PID && words[pid / 64] >> pid % 64 & 1;
}

void target_filter_list_pids(const struct target_filter *filter, struct id_list *out)
{
    const volatile uint64_t *words = filter->pids.items;

    for (uint32_t i = 0; words && i <= CAPTURE_MAX_PID / 64; i++) {
        for (uint64_t word = words[i]; word; word &= word - 1)
            VEC_PUSH(out, i * 64 + (uint32_t)__builtin_ctzll(word));
    }
}

bool target_filter_may_sample(const struct target_filter *filter, uint32_t pid)
{
    return !filter->pids.items || filter->tids.items || target_filter_has_pid(filter, pid);
}

bool target_filter_accepts_comm(struct target_filter *filter, const char comm[COMM_BYTES])
{
    char name[COMM_BYTES + 1] = {0};
    uint8_t present = 1;

    if (!filter->comm_pattern)
        return true;
    memcpy(name, comm, COMM_BYTES);
    if (pattern_matches(filter->comm_pattern, name))
        return true;
    /* Where the map is full, this function goes on refusing the name. */
    bpf_map_update_elem(bpf_map__fd(filter->sampler->bpf->maps.refused_comms), comm, &present,
                        BPF_NOEXIST);
    return false;
}

bool target_filter_accepts_cgroup(struct target_filter *filter, uint64_t hash, struct span names)
{
    uint8_t present = 1;

    if (!filter->target->container_id || (hash && !names.len))
        return true;

    AUTO_FREE char *path = cgroup_path_from_names(names);

    if (cgroup_is_in_container(path, filter->target->container_id))
        return true;
    bpf_map_update_elem(bpf_map__fd(filter->sampler->bpf->maps.refused_cgroups), &hash, &present,
                        BPF_NOEXIST);
    return false;
}

#include "host/host_facts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define BTF_PATH "/sys/kernel/btf/vmlinux"
#define EVENT_SOURCES "/sys/bus/event_source/devices"
#define FILE_MAX_BYTES (64 * MIB)

/* The kernel gives its first namespaces fixed inode numbers. */
#define FIRST_USER_NAMESPACE 0xeffffffdU
#define FIRST_PID_NAMESPACE 0xeffffffcU

/* cgroup v1 writes "no limit" as a number near 2^63. */
#define NO_MEMORY_LIMIT_FROM (INT64_C(1) << 62)

static bool read_under(const char *root, const char *path, struct bytes *out)
{
    AUTO_FREE char *full_path = xasprintf("%s%s", root, path);
    AUTO_ERROR struct error *error = file_read(full_path, FILE_MAX_BYTES, out);

    return !error;
}

/* Gives "" for a file that cannot be read. */
static char *read_text(const char *root, const char *path)
{
    AUTO_BYTES struct bytes text = {0};

    return read_under(root, path, &text) ? (char *)TAKE(text.items) : xstrdup("");
}

static int64_t read_number(const char *root, const char *path, int64_t fallback)
{
    AUTO_FREE char *text = read_text(root, path);
    char *end;
    int64_t number = strtoll(text, &end, 10);

    return end == text ? fallback : number;
}

static uint64_t parse_version(const char *text)
{
    uint64_t version = 0;

    for (int shift = 32; shift >= 0; shift -= 16) {
        char *end;
        uint64_t part = strtoull(text, &end, 10);

        version |= (part > UINT16_MAX ? UINT16_MAX : part) << shift;
        if (*end != '.')
            break;
        text = end + 1;
    }
    return version;
}

/* Debian and Ubuntu keep the patch level in the release at 0, and give the real one elsewhere. */
static uint64_t upstream_version(const char *root, const char *release, const char *banner)
{
    AUTO_FREE char *signature = read_text(root, "/proc/version_signature");
    const char *debian = strstr(banner, "Debian ");
    const char *ubuntu = strrchr(signature, ' ');
    uint64_t stated = parse_version(release);
    uint64_t real = parse_version(debian ? debian + strlen("Debian ") : ubuntu ? ubuntu : "");

    return real >> 16 == stated >> 16 && real > stated ? real : stated;
}

static bool has_usercopy_deadlock(uint64_t version)
{
    return (version >= HOST_KERNEL(5, 19, 0) && version < HOST_KERNEL(6, 1, 36)) ||
           (version >= HOST_KERNEL(6, 2, 0) && version < HOST_KERNEL(6, 3, 10)) ||
           version == HOST_KERNEL(6, 4, 0);
}

static bool btf_has_name(const struct bytes *btf, const char *name)
{
    return memmem(btf->items, btf->len, name, strlen(name) + 1);
}

/* The lock is taken by CONFIG_HARDENED_USERCOPY's check of the destination. A backport of the fix
 * leaves no trace that we can read, but a kernel without the check does. */
static bool hardens_usercopy(const char *root)
{
    AUTO_FREE char *command_line = read_text(root, "/proc/cmdline");
    AUTO_BYTES struct bytes btf = {0};

    if (strstr(command_line, "hardened_usercopy=off"))
        return false;
    if (!read_under(root, BTF_PATH, &btf) || !btf_has_name(&btf, "copy_from_user_nofault"))
        return true;
    return btf_has_name(&btf, "__check_object_size");
}

struct host_kernel host_kernel_read(const char *root, const char *release, const char *banner)
{
    struct host_kernel kernel = {.version = upstream_version(root, release, banner)};

    snprintf(kernel.release, sizeof(kernel.release), "%s", release);
    kernel.user_reads_can_deadlock =
        has_usercopy_deadlock(kernel.version) && hardens_usercopy(root);
    return kernel;
}

static bool left_namespace(const char *root, const char *kind, ino_t first)
{
    AUTO_FREE char *path = xasprintf("%s/proc/self/ns/%s", root, kind);
    struct stat status;

    return !stat(path, &status) && status.st_ino != first;
}

enum host_proc host_proc_read(const char *root)
{
    AUTO_FREE char *status = read_text(root, "/proc/self/status");
    AUTO_FREE char *version = read_text(root, "/proc/version");
    const char *pids = strstr(status, "\nNSpid:\t");

    if (!*status)
        return *version ? HOST_PROC_FOREIGN : HOST_PROC_MISSING;
    if (!pids)
        return HOST_PROC_OURS;
    /* The line has one PID for each namespace from that of /proc down to ours. */
    pids += strlen("\nNSpid:\t");
    return pids[strcspn(pids, "\t\n")] == '\t' ? HOST_PROC_FOREIGN : HOST_PROC_OURS;
}

static enum host_lockdown read_lockdown(const char *root)
{
    AUTO_FREE char *modes = read_text(root, "/sys/kernel/security/lockdown");

    if (strstr(modes, "[confidentiality]"))
        return HOST_LOCKDOWN_CONFIDENTIALITY;
    return strstr(modes, "[integrity]") ? HOST_LOCKDOWN_INTEGRITY : HOST_LOCKDOWN_NONE;
}

/* Lowers `*limit` to the tightest one from `cgroup` up to the root. Cuts `cgroup` as it goes. */
static void tighten(const char *root, const char *mount, char *cgroup, const char *file,
                    uint64_t *limit)
{
    for (;;) {
        AUTO_FREE char *path = xasprintf("%s%s/%s", mount, cgroup, file);
        int64_t bytes = read_number(root, path, NO_MEMORY_LIMIT_FROM);
        char *slash = strrchr(cgroup, '/');

        if (bytes < NO_MEMORY_LIMIT_FROM && (uint64_t)bytes < *limit)
            *limit = (uint64_t)bytes;
        if (!slash)
            return;
        *slash = '\0';
    }
}

static uint64_t read_memory_limit(const char *root)
{
    AUTO_FREE char *cgroups = read_text(root, "/proc/self/cgroup");
    uint64_t limit = HOST_UNLIMITED;

    for (char *rest = cgroups, *line; (line = strsep(&rest, "\n"));) {
        char *v1 = strstr(line, ":memory:");

        if (text_starts_with(line, "0::"))
            tighten(root, "/sys/fs/cgroup", line + strlen("0::"), "memory.max", &limit);
        else if (v1)
            tighten(root, "/sys/fs/cgroup/memory", v1 + strlen(":memory:"), "memory.limit_in_bytes",
                    &limit);
    }
    return limit;
}

static bool lacks_event_source(const char *root, const char *name)
{
    AUTO_FREE char *path = xasprintf(EVENT_SOURCES "/%s/type", name);

    return read_number(root, EVENT_SOURCES "/software/type", -1) >= 0 &&
           read_number(root, path, -1) < 0;
}

static bool has_only_cgroup_v1(const char *root)
{
    AUTO_FREE char *mounts = read_text(root, "/proc/self/mounts");

    return strstr(mounts, " cgroup ") && !strstr(mounts, " cgroup2 ");
}

static uint64_t effective_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, sets))
        return 0;
    return (uint64_t)sets[1].effective << 32 | sets[0].effective;
}

static int probe_btf(const char *root)
{
    AUTO_FREE char *path = xasprintf("%s" BTF_PATH, root);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? errno : 0;
}

static int probe_bpf(void)
{
    union bpf_attr map;

    memset(&map, 0, sizeof(map));
    map.map_type = BPF_MAP_TYPE_ARRAY;
    map.key_size = map.value_size = sizeof(uint32_t);
    map.max_entries = 1;

    AUTO_FD int fd = (int)syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map));

    return fd < 0 ? errno : 0;
}

static int probe_perf(bool is_cpu_wide)
{
    struct perf_event_attr clock = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof(clock),
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .disabled = 1,
        .exclude_kernel = !is_cpu_wide,
    };
    int cpu = sched_getcpu();
    AUTO_FD int fd = (int)syscall(SYS_perf_event_open, &clock, is_cpu_wide ? -1 : 0,
                                  cpu < 0 ? 0 : cpu, -1, PERF_FLAG_FD_CLOEXEC);

    return fd < 0 ? errno : 0;
}

void host_facts_read(const char *root, struct host_facts *out)
{
    AUTO_FREE char *status = read_text(root, "/proc/self/status");
    struct rlimit memlock = {RLIM_INFINITY, RLIM_INFINITY};
    struct utsname names = {0};

    uname(&names);
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    *out = (struct host_facts){
        .kernel = host_kernel_read(root, names.release, names.version),
        .btf_errno = probe_btf(root),
        .capabilities = effective_capabilities(),
        .is_root = geteuid() == 0,
        .in_user_namespace = left_namespace(root, "user", FIRST_USER_NAMESPACE),
        .in_pid_namespace = left_namespace(root, "pid", FIRST_PID_NAMESPACE),
        .has_seccomp_filter = strstr(status, "\nSeccomp:\t2"),
        .lacks_bpf_jit = !read_number(root, "/proc/sys/net/core/bpf_jit_enable", 1),
        .lacks_kprobes = lacks_event_source(root, "kprobe"),
        .lacks_uprobes = lacks_event_source(root, "uprobe"),
        .has_only_cgroup_v1 = has_only_cgroup_v1(root),
        .proc = host_proc_read(root),
        .lockdown = read_lockdown(root),
        .perf_event_paranoid = read_number(root, "/proc/sys/kernel/perf_event_paranoid", 2),
        .kptr_restrict = read_number(root, "/proc/sys/kernel/kptr_restrict", 0),
        .max_sample_rate_hz = read_number(root, "/proc/sys/kernel/perf_event_max_sample_rate", 0),
        .memlock_bytes = memlock.rlim_max == RLIM_INFINITY ? HOST_UNLIMITED : memlock.rlim_max,
        .memory_limit_bytes = read_memory_limit(root),
        .bpf_errno = probe_bpf(),
        .perf_errno = probe_perf(true),
        .own_perf_errno = probe_perf(false),
    };
}

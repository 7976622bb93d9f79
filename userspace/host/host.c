#include "host/host.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

/* The first that runs a raw tracepoint program on request. */
#define OLDEST_KERNEL HOST_KERNEL(5, 10, 0)
#define OLDEST_KERNEL_TEXT "5.10"

/* From here on, BPF maps are charged to the cgroup instead of RLIMIT_MEMLOCK. */
#define MEMCG_KERNEL HOST_KERNEL(5, 11, 0)

#define AMPLE_MEMORY_BYTES (64 * MIB)
#define AMPLE_SAMPLE_RATE_HZ 1000

#define SUDO_OR_SETCAP(more)                                                                       \
    "run with sudo, or, if all who can run the binary are trusted, "                               \
    "`sudo setcap cap_bpf,cap_perfmon,cap_sys_ptrace,cap_syslog,cap_checkpoint_restore,"           \
    "cap_dac_read_search" more "+ep \"$(command -v cbpfprof)\"`"

__attribute__((format(printf, 3, 4))) static struct host_finding
found(enum host_verdict verdict, const char *fix, const char *format, ...)
{
    struct host_finding finding = {.verdict = verdict};
    va_list args;

    va_start(args, format);
    vsnprintf(finding.state, sizeof(finding.state), format, args);
    va_end(args);
    snprintf(finding.fix, sizeof(finding.fix), "%s", fix);
    return finding;
}

#define FINE(...) found(HOST_OK, "", __VA_ARGS__)

static bool has(const struct host_facts *facts, int capability)
{
    return facts->capabilities >> capability & 1;
}

static bool has_or_admin(const struct host_facts *facts, int capability)
{
    return has(facts, capability) || has(facts, CAP_SYS_ADMIN);
}

static bool is_privileged(const struct host_facts *facts)
{
    return has_or_admin(facts, CAP_BPF) && has_or_admin(facts, CAP_PERFMON) &&
           !facts->in_user_namespace;
}

static const char *advice_to_user(const struct host_facts *facts)
{
    return facts->kernel.version < MEMCG_KERNEL ? SUDO_OR_SETCAP(",cap_sys_resource")
                                                : SUDO_OR_SETCAP("");
}

static bool is_refusal(int errnum)
{
    return errnum == EPERM || errnum == EACCES;
}

static struct host_finding check_kernel(const struct host_facts *facts)
{
    if (facts->kernel.version < OLDEST_KERNEL)
        return found(HOST_FAIL, "boot Linux " OLDEST_KERNEL_TEXT " or later", "Linux %s is too old",
                     facts->kernel.release);
    return FINE("Linux %s", facts->kernel.release);
}

static struct host_finding check_user_reads(const struct host_facts *facts)
{
    if (facts->kernel.user_reads_can_deadlock)
        return found(HOST_WARN, "boot Linux 6.1.36, 6.3.10, 6.4.1 or a later one of these series",
                     "reading user memory from BPF can deadlock this kernel, so the kernel's own "
                     "frame-pointer walk is used (127 frames)");
    return FINE("BPF can read user stacks safely");
}

static struct host_finding check_btf(const struct host_facts *facts)
{
    if (facts->btf_errno)
        return found(HOST_FAIL,
                     "in a container, add `-v /sys/kernel/btf:/sys/kernel/btf:ro`; otherwise boot "
                     "a kernel built with CONFIG_DEBUG_INFO_BTF=y",
                     "cannot read the kernel's BTF, /sys/kernel/btf/vmlinux (%s)",
                     strerror(facts->btf_errno));
    return FINE("/sys/kernel/btf/vmlinux is readable");
}

static struct host_finding check_user_namespace(const struct host_facts *facts)
{
    if (facts->in_user_namespace)
        return found(HOST_FAIL,
                     "run with sudo on the host, or in a rootful container with `--userns=host`",
                     "capabilities inside a user namespace do not allow BPF");
    return FINE("the host's");
}

static struct host_finding check_capabilities(const struct host_facts *facts)
{
    bool bpf = has_or_admin(facts, CAP_BPF);
    bool perfmon = has_or_admin(facts, CAP_PERFMON);

    if (bpf && perfmon)
        return FINE("%s", has(facts, CAP_SYS_ADMIN) ? "CAP_SYS_ADMIN" : "CAP_BPF and CAP_PERFMON");
    return found(HOST_FAIL,
                 facts->is_root ? "start the container with `--cap-add BPF --cap-add PERFMON`"
                                : advice_to_user(facts),
                 "sampling needs %s%s%s", bpf ? "" : "CAP_BPF", bpf || perfmon ? "" : " and ",
                 perfmon ? "" : "CAP_PERFMON");
}

static struct host_finding check_file_access(const struct host_facts *facts)
{
    const char *fix = facts->is_root ? "start the container with `--cap-add SYS_PTRACE --cap-add "
                                       "CHECKPOINT_RESTORE --cap-add DAC_READ_SEARCH`"
                                     : advice_to_user(facts);

    if (!has(facts, CAP_SYS_PTRACE))
        return found(HOST_WARN, fix,
                     "without CAP_SYS_PTRACE, other users' processes have no names");
    if (!has(facts, CAP_DAC_READ_SEARCH) && !has(facts, CAP_DAC_OVERRIDE))
        return found(HOST_WARN, fix, "without CAP_DAC_READ_SEARCH, private binaries have no names");
    if (!has_or_admin(facts, CAP_CHECKPOINT_RESTORE))
        return found(HOST_WARN, fix,
                     "without CAP_CHECKPOINT_RESTORE, deleted or replaced files have no names");
    return FINE("every process's binaries can be read");
}

static struct host_finding check_lockdown(const struct host_facts *facts)
{
    if (facts->lockdown == HOST_LOCKDOWN_CONFIDENTIALITY)
        return found(HOST_FAIL, "boot with `lockdown=integrity` on the kernel's command line",
                     "kernel lockdown (confidentiality) forbids BPF to read kernel memory");
    return FINE("%s",
                facts->lockdown == HOST_LOCKDOWN_NONE ? "off" : "integrity, which allows BPF");
}

/* Upstream, CAP_PERFMON overrides every level. Debian adds level 3 and Ubuntu level 4, which on
 * some of their kernels only CAP_SYS_ADMIN overrides, so the probe decides. */
static bool paranoia_blocks(const struct host_facts *facts)
{
    return facts->perf_event_paranoid > 2 && facts->perf_errno == EACCES && is_privileged(facts) &&
           !has(facts, CAP_SYS_ADMIN);
}

static struct host_finding check_paranoid(const struct host_facts *facts)
{
    const char *fix = facts->is_root
                          ? "start the container with `--cap-add SYS_ADMIN` (Helm: `--set "
                            "'extraCapabilities={SYS_ADMIN}'`), or `sudo sysctl "
                            "kernel.perf_event_paranoid=2` on the host"
                          : "run with sudo, or `sudo sysctl kernel.perf_event_paranoid=2`";
    int64_t level = facts->perf_event_paranoid;

    if (paranoia_blocks(facts))
        return found(HOST_FAIL, fix,
                     "kernel.perf_event_paranoid is %" PRId64 ", which admits only CAP_SYS_ADMIN",
                     level);
    if (level > 2 && !is_privileged(facts))
        return found(HOST_WARN, fix,
                     "kernel.perf_event_paranoid is %" PRId64
                     ", at which Debian's and Ubuntu's kernels admit only CAP_SYS_ADMIN",
                     level);
    return FINE("%" PRId64 ", which does not bind %s", level,
                level > 2 && has(facts, CAP_SYS_ADMIN) ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
}

static bool memlock_binds(const struct host_facts *facts)
{
    return facts->kernel.version < MEMCG_KERNEL && facts->memlock_bytes < AMPLE_MEMORY_BYTES &&
           !has(facts, CAP_SYS_RESOURCE);
}

static struct host_finding check_memlock(const struct host_facts *facts)
{
    if (memlock_binds(facts))
        return found(
            is_privileged(facts) && facts->bpf_errno == EPERM ? HOST_FAIL : HOST_WARN,
            facts->is_root
                ? "`ulimit -l unlimited`, or start the container with `--ulimit memlock=-1`"
                : advice_to_user(facts),
            "RLIMIT_MEMLOCK is %" PRIu64 " KiB, which BPF maps may exceed",
            facts->memlock_bytes / KIB);
    if (facts->kernel.version < MEMCG_KERNEL)
        return FINE("high enough, or can be raised");
    return FINE("does not limit BPF maps on this kernel");
}

static struct host_finding check_system_calls(const struct host_facts *facts)
{
    const char *call = facts->bpf_errno ? "bpf" : "perf_event_open";
    int errnum = facts->bpf_errno ? facts->bpf_errno : facts->perf_errno;

    if (!errnum)
        return FINE("bpf and perf_event_open work");
    if (is_refusal(errnum) && (!is_privileged(facts) || paranoia_blocks(facts)))
        return found(HOST_FAIL, "mend the failure above", "%s is refused (%s)", call,
                     strerror(errnum));
    if (facts->has_seccomp_filter && host_is_refusal(errnum))
        return found(HOST_FAIL,
                     "allow it in the profile, or start the container with `--security-opt "
                     "seccomp=unconfined` (Helm: `--set seccompProfile.type=Unconfined`, which "
                     "CRI-O 1.30 to 1.35.0 need)",
                     "a seccomp filter blocks the %s system call", call);
    if (errnum == ENOSYS)
        return found(HOST_FAIL, "boot a kernel with CONFIG_BPF_SYSCALL=y and CONFIG_PERF_EVENTS=y",
                     "this kernel has no %s system call", call);
    if (is_refusal(errnum))
        return found(HOST_FAIL, "look for an SELinux or AppArmor denial in `sudo dmesg`",
                     "%s is refused despite our capabilities (%s)", call, strerror(errnum));
    return found(HOST_FAIL, "check the limits in `ulimit -a`, and `sudo dmesg`", "%s fails (%s)",
                 call, strerror(errnum));
}

static struct host_finding check_proc(const struct host_facts *facts)
{
    if (facts->proc == HOST_PROC_MISSING)
        return found(HOST_FAIL, "`mount -t proc proc /proc`", "/proc is not mounted");
    if (facts->proc == HOST_PROC_FOREIGN)
        return found(HOST_FAIL, "run under `unshare --mount-proc`, which mounts our own",
                     "/proc belongs to another PID namespace");
    return FINE("shows our PID namespace");
}

static struct host_finding check_pid_namespace(const struct host_facts *facts)
{
    if (facts->in_pid_namespace)
        return found(HOST_WARN, "to see the whole host, start the container with `--pid=host`",
                     "only the processes of this PID namespace are sampled");
    return FINE("the host's");
}

static struct host_finding check_kernel_names(const struct host_facts *facts)
{
    bool is_public = facts->kptr_restrict == 0 && facts->perf_event_paranoid <= 1;

    if (facts->kptr_restrict >= 2)
        return found(HOST_WARN, "`sudo sysctl kernel.kptr_restrict=1`",
                     "kernel.kptr_restrict is %" PRId64 ", so kernel frames have no names",
                     facts->kptr_restrict);
    if (!is_public && (!has(facts, CAP_SYSLOG) || facts->in_user_namespace))
        return found(HOST_WARN,
                     facts->is_root ? "start the container with `--cap-add SYSLOG`"
                                    : advice_to_user(facts),
                     "without CAP_SYSLOG, kernel frames have no names");
    return FINE("%" PRId64 ", and kernel addresses are visible", facts->kptr_restrict);
}

static struct host_finding check_memory_limit(const struct host_facts *facts)
{
    if (facts->memory_limit_bytes == HOST_UNLIMITED)
        return FINE("none");
    if (facts->memory_limit_bytes < AMPLE_MEMORY_BYTES)
        return found(HOST_WARN, "raise it, as with `docker update --memory 128m CONTAINER`",
                     "our cgroup may use only %" PRIu64 " MiB, BPF maps included",
                     facts->memory_limit_bytes / MIB);
    return FINE("%" PRIu64 " MiB", facts->memory_limit_bytes / MIB);
}

static struct host_finding check_sample_rate(const struct host_facts *facts)
{
    if (!facts->max_sample_rate_hz)
        return FINE("unknown");
    if (facts->max_sample_rate_hz < AMPLE_SAMPLE_RATE_HZ)
        return found(HOST_WARN, "`sudo sysctl kernel.perf_event_max_sample_rate=100000`",
                     "the kernel allows only %" PRId64 " Hz", facts->max_sample_rate_hz);
    return FINE("up to %" PRId64 " Hz", facts->max_sample_rate_hz);
}

static struct host_finding check_bpf_jit(const struct host_facts *facts)
{
    if (facts->lacks_bpf_jit)
        return found(HOST_WARN, "`sudo sysctl net.core.bpf_jit_enable=1`",
                     "it is off, so sampling is slow and language runtimes get only native frames");
    return FINE("not turned off");
}

static struct host_finding check_probes(const struct host_facts *facts)
{
    if (facts->lacks_uprobes)
        return found(HOST_WARN, "boot a kernel with CONFIG_UPROBE_EVENTS=y",
                     "this kernel has no uprobes, so --probe is off for programs%s",
                     facts->lacks_kprobes ? ", and no kprobes for its own functions" : "");
    if (facts->lacks_kprobes)
        return found(HOST_WARN, "boot a kernel with CONFIG_KPROBE_EVENTS=y",
                     "this kernel has no kprobes, so --probe is off for its own functions");
    return FINE("of programs%s and of the kernel",
                has(facts, CAP_SYS_ADMIN) ? "" : " (newer kernels ask for CAP_SYS_ADMIN)");
}

static struct host_finding check_cgroups(const struct host_facts *facts)
{
    if (facts->has_only_cgroup_v1)
        return found(HOST_WARN,
                     "use --container, or boot with `systemd.unified_cgroup_hierarchy=1`",
                     "only cgroup v1 is mounted, so --cgroup is off; labels still work");
    return FINE("not limited to v1");
}

static const struct {
    const char *name;
    struct host_finding (*judge)(const struct host_facts *facts);
} checks[] = {
    {"kernel", check_kernel},
    {"user namespace", check_user_namespace},
    {"capabilities", check_capabilities},
    {"BTF", check_btf},
    {"lockdown", check_lockdown},
    {"perf_event_paranoid", check_paranoid},
    {"memlock", check_memlock},
    {"system calls", check_system_calls},
    {"/proc", check_proc},
    {"PID namespace", check_pid_namespace},
    {"file access", check_file_access},
    {"kptr_restrict", check_kernel_names},
    {"stack reads", check_user_reads},
    {"BPF JIT", check_bpf_jit},
    {"probes", check_probes},
    {"cgroups", check_cgroups},
    {"memory limit", check_memory_limit},
    {"sample rate", check_sample_rate},
};

size_t host_check_count(void)
{
    return ARRAY_LEN(checks);
}

struct host_finding host_check(size_t index, const struct host_facts *facts)
{
    struct host_finding finding = checks[index].judge(facts);

    finding.check = checks[index].name;
    return finding;
}

struct error *host_first_failure(const struct host_facts *facts)
{
    for (size_t i = 0; i < host_check_count(); i++) {
        struct host_finding finding = host_check(i, facts);

        if (finding.verdict == HOST_FAIL)
            return error_new("%s: %s", finding.state, finding.fix);
    }
    return NULL;
}

struct error *host_diagnose(int errnum)
{
    struct host_facts facts;

    host_facts_read("", &facts);
    /* The probe's map is tiny, and fits a limit that the sampler's maps exceed. */
    if (errnum == EPERM && !facts.bpf_errno && memlock_binds(&facts))
        facts.bpf_errno = EPERM;
    return host_first_failure(&facts);
}

bool host_is_refusal(int errnum)
{
    return is_refusal(errnum) || errnum == ENOSYS;
}

static bool paranoia_blocks_users(const struct host_facts *facts)
{
    return facts->own_perf_errno == EACCES && facts->perf_event_paranoid > 2;
}

const char *host_perf_alternative(void)
{
    struct host_facts facts;

    host_facts_read("", &facts);
    if (!facts.own_perf_errno)
        return "; or name a command or a process of your own";
    if (paranoia_blocks_users(&facts) && !paranoia_blocks(&facts))
        return "; or, for your own commands, `sudo sysctl kernel.perf_event_paranoid=2`";
    return "";
}

struct error *host_explain_perf(const struct host_facts *facts, const struct error *refusal)
{
    int64_t level = facts->perf_event_paranoid;
    bool has_perfmon = has_or_admin(facts, CAP_PERFMON) && !facts->in_user_namespace;
    const char *fix = "look for an SELinux or AppArmor denial in `sudo dmesg`";

    if (paranoia_blocks_users(facts))
        fix = "run with sudo, or `sudo sysctl kernel.perf_event_paranoid=2`";
    else if (facts->own_perf_errno && facts->has_seccomp_filter)
        fix = "allow perf_event_open in the seccomp profile";
    else if (facts->own_perf_errno == ENOSYS)
        fix = "boot a kernel with CONFIG_PERF_EVENTS=y";
    else if (!facts->own_perf_errno && !has_perfmon)
        fix = "name a command or a process of your own, or run with sudo or CAP_PERFMON";
    return error_new("%s, with kernel.perf_event_paranoid at %" PRId64 ": %s", refusal->message,
                     level, fix);
}

struct error *host_diagnose_perf(const struct error *refusal)
{
    struct host_facts facts;

    host_facts_read("", &facts);
    return host_explain_perf(&facts, refusal);
}

struct error *host_require_own_proc(void)
{
    return host_proc_read("") == HOST_PROC_OURS ? NULL : host_diagnose(0);
}

/* Linux 6.1 gave BPF an allocator of its own. */
bool host_maps_can_grow(void)
{
    struct utsname names = {0};

    uname(&names);
    return host_kernel_read("", names.release, names.version).version >= HOST_KERNEL(6, 1, 0);
}

bool host_user_reads_can_deadlock(void)
{
    struct utsname names = {0};

    uname(&names);
    return host_kernel_read("", names.release, names.version).user_reads_can_deadlock;
}

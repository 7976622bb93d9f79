#include "checks.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/stat.h>

#include "host/host.h"

#define BIT(capability) (UINT64_C(1) << (capability))

static struct host_facts healthy(void)
{
    return (struct host_facts){
        .kernel = {"6.8.0", HOST_KERNEL(6, 8, 0), false},
        .capabilities = UINT64_MAX,
        .is_root = true,
        .perf_event_paranoid = 2,
        .max_sample_rate_hz = 100000,
        .memory_limit_bytes = HOST_UNLIMITED,
    };
}

static void assert_finding(const struct host_facts *facts, const char *check,
                           enum host_verdict verdict, const char *fix)
{
    for (size_t i = 0; i < host_check_count(); i++) {
        struct host_finding finding = host_check(i, facts);

        if (!strcmp(finding.check, check)) {
            assert_int_equal(finding.verdict, verdict);
            assert_non_null(strstr(finding.fix, fix));
            return;
        }
    }
    fail_msg("no check is called %s", check);
}

/* Checks a healthy host with one change. */
#define assert_change(change, check, verdict, fix)                                                 \
    do {                                                                                           \
        struct host_facts changed_ = healthy();                                                    \
        changed_.change;                                                                           \
        assert_finding(&changed_, check, verdict, fix);                                            \
    } while (0)

static void put_file(const char *path, const void *data, size_t len)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *folder = xasprintf("%.*s", (int)(slash - path), path);

        mkdir(folder, 0700);
    }

    FILE *file = fopen(path, "we");

    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, len, file), len);
    assert_int_equal(fclose(file), 0);
}

#define PUT(path, literal) put_file(path, literal, sizeof(literal) - 1)

static bool can_deadlock(const char *release, const char *banner)
{
    return host_kernel_read(".", release, banner).user_reads_can_deadlock;
}

TEST(a_healthy_host_passes_every_check)
{
    struct host_facts facts = healthy();

    for (size_t i = 0; i < host_check_count(); i++)
        assert_int_equal(host_check(i, &facts).verdict, HOST_OK);
    assert_ok(host_first_failure(&facts));
}

TEST(each_obstacle_fails_with_its_fix)
{
    assert_change(kernel.version = HOST_KERNEL(5, 4, 200), "kernel", HOST_FAIL, "boot Linux");
    assert_change(btf_errno = ENOENT, "BTF", HOST_FAIL, "CONFIG_DEBUG_INFO_BTF");
    assert_change(in_user_namespace = true, "user namespace", HOST_FAIL, "--userns=host");
    assert_change(capabilities = BIT(CAP_BPF), "capabilities", HOST_FAIL, "--cap-add PERFMON");
    assert_change(lockdown = HOST_LOCKDOWN_CONFIDENTIALITY, "lockdown", HOST_FAIL, "=integrity");
    assert_change(proc = HOST_PROC_FOREIGN, "/proc", HOST_FAIL, "--mount-proc");
    assert_change(proc = HOST_PROC_MISSING, "/proc", HOST_FAIL, "mount -t proc");
    assert_change(bpf_errno = ENOSYS, "system calls", HOST_FAIL, "CONFIG_BPF_SYSCALL");
    assert_change(perf_errno = EACCES, "system calls", HOST_FAIL, "SELinux");
}

TEST(what_only_makes_profiles_poorer_warns)
{
    assert_change(kptr_restrict = 2, "kptr_restrict", HOST_WARN, "kptr_restrict=1");
    assert_change(capabilities &= ~BIT(CAP_SYSLOG), "kptr_restrict", HOST_WARN, "SYSLOG");
    assert_change(capabilities &= ~BIT(CAP_SYS_PTRACE), "file access", HOST_WARN, "SYS_PTRACE");
    assert_change(in_pid_namespace = true, "PID namespace", HOST_WARN, "--pid=host");
    assert_change(memory_limit_bytes = 20 * MIB, "memory limit", HOST_WARN, "--memory");
    assert_change(max_sample_rate_hz = 250, "sample rate", HOST_WARN, "max_sample_rate=");
    assert_change(kernel.user_reads_can_deadlock = true, "stack reads", HOST_WARN, "6.1.36");
    assert_change(lacks_kprobes = true, "probes", HOST_WARN, "CONFIG_KPROBE_EVENTS");
    assert_change(lacks_uprobes = true, "probes", HOST_WARN, "CONFIG_UPROBE_EVENTS");
}

TEST(harmless_settings_pass)
{
    assert_change(lockdown = HOST_LOCKDOWN_INTEGRITY, "lockdown", HOST_OK, "");
    assert_change(capabilities = BIT(CAP_SYS_ADMIN), "capabilities", HOST_OK, "");
    assert_change(perf_event_paranoid = 4, "perf_event_paranoid", HOST_OK, "");
    assert_change(has_seccomp_filter = true, "system calls", HOST_OK, "");
}

TEST(a_distributions_paranoia_fails_only_where_it_blocks)
{
    struct host_facts facts = healthy();

    facts.capabilities = BIT(CAP_BPF) | BIT(CAP_PERFMON);
    for (facts.perf_event_paranoid = 3; facts.perf_event_paranoid <= 4;
         facts.perf_event_paranoid++) {
        facts.perf_errno = 0;
        assert_ok(host_first_failure(&facts));
        facts.perf_errno = EACCES;
        assert_fails(host_first_failure(&facts), "sysctl kernel.perf_event_paranoid=2");
    }
    assert_fails(host_first_failure(&facts), "--set 'extraCapabilities={SYS_ADMIN}'");
    facts.is_root = false;
    assert_fails(host_first_failure(&facts), "run with sudo");
}

TEST(a_plain_user_is_told_all_that_a_start_needs)
{
    struct host_facts facts = healthy();

    facts.capabilities = 0;
    facts.is_root = false;
    facts.perf_event_paranoid = 3;
    assert_finding(&facts, "perf_event_paranoid", HOST_WARN, "perf_event_paranoid=2");
    assert_finding(&facts, "capabilities", HOST_FAIL, "cap_dac_read_search+ep");
    facts.kernel.version = HOST_KERNEL(5, 10, 200);
    assert_finding(&facts, "capabilities", HOST_FAIL,
                   "cap_sys_resource+ep \"$(command -v cbpfprof)\"`");
}

TEST(memlock_matters_only_before_5_11)
{
    struct host_facts facts = healthy();

    facts.capabilities &= ~BIT(CAP_SYS_RESOURCE);
    facts.memlock_bytes = 64 * KIB;
    assert_finding(&facts, "memlock", HOST_OK, "");
    facts.kernel.version = HOST_KERNEL(5, 10, 200);
    assert_finding(&facts, "memlock", HOST_WARN, "ulimit -l");
    facts.bpf_errno = EPERM;
    assert_finding(&facts, "memlock", HOST_FAIL, "ulimit -l");
}

TEST(the_root_cause_comes_before_its_effects)
{
    struct host_facts facts = healthy();

    facts.bpf_errno = EPERM;
    facts.has_seccomp_filter = true;
    assert_fails(host_first_failure(&facts), "seccomp filter blocks the bpf");
    facts.capabilities = 0;
    facts.is_root = false;
    assert_fails(host_first_failure(&facts), "needs CAP_BPF and CAP_PERFMON: run with sudo");
}

TEST(the_deadlock_is_known_by_version)
{
    assert_false(can_deadlock("5.18.19", ""));
    assert_true(can_deadlock("5.19.0", ""));
    assert_true(can_deadlock("6.1.35-1.amzn2023", ""));
    assert_false(can_deadlock("6.1.36", ""));
    assert_false(can_deadlock("6.1.300", ""));
    assert_true(can_deadlock("6.2.16", ""));
    assert_true(can_deadlock("6.3.9", ""));
    assert_false(can_deadlock("6.3.10", ""));
    assert_false(can_deadlock("6.5-rc1", ""));
}

TEST(debian_and_ubuntu_give_their_patch_level_elsewhere)
{
    assert_true(can_deadlock("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)"));
    assert_false(can_deadlock("6.1.0-18-amd64", "#1 SMP Debian 6.1.76-1 (2024-02-01)"));
    assert_true(can_deadlock("6.1.20", "#1 SMP built on Debian 12.1"));
    PUT("proc/version_signature", "Ubuntu 6.1.0-1036.36-oem 6.1.73\n");
    assert_false(can_deadlock("6.1.0-1036-oem", "#36-Ubuntu SMP"));
}

TEST(a_kernel_without_hardened_usercopy_cannot_deadlock)
{
    PUT("sys/kernel/btf/vmlinux", "\0copy_from_user_nofault\0other\0");
    assert_false(can_deadlock("6.2.0", ""));
    PUT("sys/kernel/btf/vmlinux", "\0copy_from_user_nofault\0__check_object_size\0");
    assert_true(can_deadlock("6.2.0", ""));
    PUT("sys/kernel/btf/vmlinux", "");
    assert_true(can_deadlock("6.2.0", ""));
    PUT("proc/cmdline", "quiet hardened_usercopy=off\n");
    assert_false(can_deadlock("6.2.0", ""));
}

TEST(facts_come_from_proc_and_sys)
{
    struct host_facts facts;

    host_facts_read(".", &facts);
    assert_int_equal(facts.proc, HOST_PROC_MISSING);
    assert_int_equal(facts.btf_errno, ENOENT);
    assert_int_equal(facts.memory_limit_bytes, HOST_UNLIMITED);

    PUT("proc/self/status", "Name:\tx\nNSpid:\t900\t1\nSeccomp:\t2\n");
    PUT("proc/sys/kernel/perf_event_paranoid", "-1\n");
    PUT("proc/sys/kernel/kptr_restrict", "2\n");
    PUT("sys/kernel/security/lockdown", "none integrity [confidentiality]\n");
    host_facts_read(".", &facts);
    assert_int_equal(facts.proc, HOST_PROC_FOREIGN);
    assert_true(facts.has_seccomp_filter);
    assert_int_equal(facts.perf_event_paranoid, -1);
    assert_int_equal(facts.kptr_restrict, 2);
    assert_int_equal(facts.lockdown, HOST_LOCKDOWN_CONFIDENTIALITY);
}

TEST(the_tightest_memory_limit_counts_in_either_cgroup_version)
{
    struct host_facts facts;

    PUT("proc/self/cgroup", "4:memory:/old\n0::/pod/app\n");
    PUT("sys/fs/cgroup/pod/app/memory.max", "max\n");
    PUT("sys/fs/cgroup/pod/memory.max", "8192\n");
    PUT("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "9223372036854771712\n");
    host_facts_read(".", &facts);
    assert_int_equal(facts.memory_limit_bytes, 8192);
    PUT("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
    host_facts_read(".", &facts);
    assert_int_equal(facts.memory_limit_bytes, 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_healthy_host_passes_every_check),
        IN_SCRATCH(each_obstacle_fails_with_its_fix),
        IN_SCRATCH(what_only_makes_profiles_poorer_warns),
        IN_SCRATCH(harmless_settings_pass),
        IN_SCRATCH(a_distributions_paranoia_fails_only_where_it_blocks),
        IN_SCRATCH(a_plain_user_is_told_all_that_a_start_needs),
        IN_SCRATCH(memlock_matters_only_before_5_11),
        IN_SCRATCH(the_root_cause_comes_before_its_effects),
        IN_SCRATCH(the_deadlock_is_known_by_version),
        IN_SCRATCH(debian_and_ubuntu_give_their_patch_level_elsewhere),
        IN_SCRATCH(a_kernel_without_hardened_usercopy_cannot_deadlock),
        IN_SCRATCH(facts_come_from_proc_and_sys),
        IN_SCRATCH(the_tightest_memory_limit_counts_in_either_cgroup_version),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

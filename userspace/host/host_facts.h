/* What /proc, /sys and a few harmless system calls say about this host and this process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HOST_KERNEL(major, minor, patch)                                                           \
    ((uint64_t)(major) << 32 | (uint64_t)(minor) << 16 | (patch))
#define HOST_UNLIMITED UINT64_MAX

enum host_lockdown {
    HOST_LOCKDOWN_NONE,
    HOST_LOCKDOWN_INTEGRITY,
    HOST_LOCKDOWN_CONFIDENTIALITY,
};

enum host_proc {
    HOST_PROC_OURS,
    HOST_PROC_MISSING,
    HOST_PROC_FOREIGN, /* it shows another PID namespace than ours */
};

struct host_kernel {
    char release[65];
    uint64_t version; /* HOST_KERNEL of the upstream release that it is built from */
    bool user_reads_can_deadlock;
};

struct host_facts {
    struct host_kernel kernel;
    int btf_errno;
    uint64_t capabilities; /* effective; bit N is capability N */
    bool is_root;
    bool in_user_namespace;
    bool in_pid_namespace;
    bool has_seccomp_filter;
    bool lacks_bpf_jit;
    bool lacks_kprobes;
    bool lacks_uprobes;
    bool has_only_cgroup_v1;
    enum host_proc proc;
    enum host_lockdown lockdown;
    int64_t perf_event_paranoid;
    int64_t kptr_restrict;
    int64_t max_sample_rate_hz;  /* 0 where it is unknown */
    uint64_t memlock_bytes;      /* the hard limit */
    uint64_t memory_limit_bytes; /* the tightest of our cgroups' */
    int bpf_errno;               /* from creating a map */
    int perf_errno;              /* from opening a CPU-wide clock that is never enabled */
    int own_perf_errno;          /* likewise, for one on our own user code */
};

/* `root` stands before each path: "" for this host. What cannot be read counts as harmless. */
void host_facts_read(const char *root, struct host_facts *out);

enum host_proc host_proc_read(const char *root);

/* `release` and `banner` are what `uname -r` and `uname -v` print. */
struct host_kernel host_kernel_read(const char *root, const char *release, const char *banner);

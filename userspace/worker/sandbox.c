#include "worker/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/account.h"
#include "base/file.h"
#include "base/own_limits.h"

static bool has_capability(cap_value_t capability)
{
    cap_t held = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;

    if (held)
        cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    cap_free(held);
    return value == CAP_SET;
}

/* Where this fails, as in a user namespace that lacks the number, the user stays. The parent has
 * our capabilities, and without CAP_KILL it could not end another user's process. */
static void try_to_become(uid_t uid, gid_t gid)
{
    if (uid == geteuid() || !has_capability(CAP_KILL) || !has_capability(CAP_SETUID))
        return;
    if (!setgroups(0, NULL) && !setresgid(gid, gid, gid) && !setresuid(uid, uid, uid))
        prctl(PR_SET_DUMPABLE, 0); /* that user's other processes must not get our files */
}

struct error *sandbox_drop_privileges(uid_t uid, gid_t gid)
{
    if (has_capability(CAP_SETPCAP)) {
        for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
            cap_drop_bound(capability);
    }
    try_to_become(uid, gid);

    cap_t none = cap_init();
    int errnum = !none || cap_set_proc(none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? errno : 0;

    cap_free(none);
    return errnum ? error_errno(errnum, "cannot drop privileges for the sandbox") : NULL;
}

static struct error *limit_memory(void)
{
    rlim_t machine_bytes = (rlim_t)sysconf(_SC_PHYS_PAGES) * (rlim_t)getpagesize();
    rlim_t budget_bytes = MIN(SANDBOX_MEMORY_BYTES, machine_bytes / 2);

    own_memory_yield();
    TRY(own_limit_lower(RLIMIT_CORE, 0));
    TRY(own_limit_lower(RLIMIT_FSIZE, budget_bytes)); /* for files in memory */
    /* Sanitizers have mapped terabytes by now. */
    return own_limit_lower(RLIMIT_DATA, own_memory_read().data + budget_bytes);
}

static int add_rules(scmp_filter_ctx filter)
{
    const int plain[] = {
        SCMP_SYS(read),         SCMP_SYS(pread64),         SCMP_SYS(write),
        SCMP_SYS(pwrite64),     SCMP_SYS(writev),          SCMP_SYS(recvmsg),
        SCMP_SYS(lseek),        SCMP_SYS(fstat),           SCMP_SYS(close),
        SCMP_SYS(dup),          SCMP_SYS(memfd_create),    SCMP_SYS(ftruncate),
        SCMP_SYS(brk),          SCMP_SYS(munmap),          SCMP_SYS(mremap),
        SCMP_SYS(madvise),      SCMP_SYS(futex),           SCMP_SYS(sched_yield),
        SCMP_SYS(getpid),       SCMP_SYS(getppid),         SCMP_SYS(gettid),
        SCMP_SYS(getrandom),    SCMP_SYS(clock_gettime),   SCMP_SYS(sysinfo),
        SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),  SCMP_SYS(rt_sigreturn),
        SCMP_SYS(sigaltstack),  SCMP_SYS(restart_syscall), SCMP_SYS(exit),
        SCMP_SYS(exit_group),   SCMP_SYS(uname),           SCMP_SYS(clock_getres),
    };
    const struct {
        int call;
        unsigned count;
        struct scmp_arg_cmp tests[2];
    } narrowed[] = {
        /* Shared anonymous memory would escape RLIMIT_DATA. */
        {SCMP_SYS(mmap),
         2,
         {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0},
          {3, SCMP_CMP_MASKED_EQ, MAP_SHARED | MAP_GROWSDOWN, 0}}},
        {SCMP_SYS(mmap),
         2,
         {{2, SCMP_CMP_EQ, PROT_READ, 0}, {3, SCMP_CMP_MASKED_EQ, MAP_ANONYMOUS, 0}}},
        {SCMP_SYS(mprotect), 1, {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}}},
        /* glibc's fstat */
        {SCMP_SYS(newfstatat), 1, {{3, SCMP_CMP_EQ, AT_EMPTY_PATH, 0}}},
        {SCMP_SYS(statx), 1, {{2, SCMP_CMP_EQ, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0}}},
        {SCMP_SYS(fcntl), 1, {{1, SCMP_CMP_LE, F_GETFL, 0}}},
        {SCMP_SYS(fcntl), 1, {{1, SCMP_CMP_EQ, F_DUPFD_CLOEXEC, 0}}},
        {SCMP_SYS(fcntl), 1, {{1, SCMP_CMP_EQ, F_OFD_GETLK, 0}}},
        {SCMP_SYS(tgkill), 1, {{0, SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0}}},
        {SCMP_SYS(prctl), 1, {{0, SCMP_CMP_EQ, PR_SET_PDEATHSIG, 0}}},
        {SCMP_SYS(getpriority), 2, {{0, SCMP_CMP_EQ, PRIO_PROCESS, 0}, {1, SCMP_CMP_EQ, 0, 0}}},
        {SCMP_SYS(setpriority), 2, {{0, SCMP_CMP_EQ, PRIO_PROCESS, 0}, {1, SCMP_CMP_EQ, 0, 0}}},
    };
    int status = 0;

    for (size_t i = 0; !status && i < ARRAY_LEN(plain); i++)
        status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain[i], 0);
    for (size_t i = 0; !status && i < ARRAY_LEN(narrowed); i++)
        status = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, narrowed[i].call, narrowed[i].count,
                                        narrowed[i].tests);
    return status;
}

static struct error *filter_system_calls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int status = filter ? add_rules(filter) : -ENOMEM;

    if (!status)
        status = seccomp_load(filter);
    seccomp_release(filter);
    return status ? error_errno(-status, "cannot load the sandbox's seccomp filter") : NULL;
}

struct error *sandbox_enter(void)
{
    int death_signal = 0;

    prctl(PR_GET_PDEATHSIG, &death_signal);
    TRY(limit_memory());
    TRY(sandbox_drop_privileges(ACCOUNT_NOBODY, ACCOUNT_NOBODY));
    prctl(PR_SET_PDEATHSIG, death_signal); /* a change of user clears it */
    return filter_system_calls();
}

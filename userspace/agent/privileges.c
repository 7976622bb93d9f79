#include "agent/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

#define BIT(capability) (UINT64_C(1) << (capability))
#define MAX_CAPABILITIES 64

static const struct need {
    cap_value_t capability;
    uint64_t stand_in; /* a wider one, kept only where we lack the first */
} needs[] = {
    /* Unwind tables go into BPF maps all the time, and a reload may load the sampler anew. */
    {CAP_BPF, BIT(CAP_SYS_ADMIN)},
    /* A CPU that comes online needs perf events, whose rings are locked memory. */
    {CAP_PERFMON, BIT(CAP_SYS_ADMIN)},
    {CAP_IPC_LOCK, 0},
    /* Names: other users' /proc entries, private files, deleted files, the kernel's addresses. */
    {CAP_SYS_PTRACE, 0},
    {CAP_DAC_READ_SEARCH, BIT(CAP_DAC_OVERRIDE)},
    {CAP_CHECKPOINT_RESTORE, BIT(CAP_SYS_ADMIN)},
    {CAP_SYSLOG, 0},
    /* Each new worker becomes another user, and we must still be able to end it. */
    {CAP_SETUID, 0},
    {CAP_SETGID, 0},
    {CAP_KILL, 0},
};

static cap_value_t capability_count(void)
{
    return MIN(cap_max_bits(), MAX_CAPABILITIES);
}

/* Frees `set`, which may be NULL. */
static uint64_t take_permitted(cap_t set)
{
    uint64_t mask = 0;

    for (cap_value_t capability = 0; set && capability < capability_count(); capability++) {
        cap_flag_value_t value = CAP_CLEAR;

        cap_get_flag(set, capability, CAP_PERMITTED, &value);
        mask |= value == CAP_SET ? BIT(capability) : 0;
    }
    cap_free(set);
    return mask;
}

/* The inheritable set becomes empty, and the ambient one with it. */
static struct error *set_capabilities(uint64_t permitted, uint64_t effective)
{
    cap_t set = cap_init();

    for (cap_value_t capability = 0; set && capability < capability_count(); capability++) {
        if (permitted & BIT(capability))
            cap_set_flag(set, CAP_PERMITTED, 1, &capability, CAP_SET);
        if (effective & BIT(capability))
            cap_set_flag(set, CAP_EFFECTIVE, 1, &capability, CAP_SET);
    }

    int errnum = !set || cap_set_proc(set) ? errno : 0;

    cap_free(set);
    return errnum ? error_errno(errnum, "cannot drop capabilities") : NULL;
}

static bool is_event_refused(struct perf_event_attr attr)
{
    attr.size = sizeof(attr);
    attr.disabled = 1;

    AUTO_FD int fd =
        (int)syscall(SYS_perf_event_open, &attr, -1, sched_getcpu(), -1, PERF_FLAG_FD_CLOEXEC);

    return fd < 0 && (errno == EACCES || errno == EPERM);
}

/* Above level 2 of kernel.perf_event_paranoid, some distributions admit only CAP_SYS_ADMIN. */
static bool is_perf_refused(void)
{
    return is_event_refused(
        (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY});
}

/* The kernel checks our rights before it misses the file's path, so this sets no probe. */
static bool are_uprobes_refused(void)
{
    AUTO_BYTES struct bytes type = {0};
    AUTO_ERROR struct error *unread =
        file_read("/sys/bus/event_source/devices/uprobe/type", KIB, &type);

    return !unread && is_event_refused((struct perf_event_attr){
                          .type = (uint32_t)strtoul((const char *)type.items, NULL, 10)});
}

/* As when the folder belongs to another user. */
static bool is_write_refused(const char *folder)
{
    return folder && faccessat(AT_FDCWD, folder, W_OK, AT_EACCESS) && errno == EACCES;
}

static struct error *choose(uint64_t held, const struct duties *duties, uint64_t *out)
{
    uint64_t wanted = 0;

    for (const struct need *need = needs; need < needs + ARRAY_LEN(needs); need++)
        wanted |= held & BIT(need->capability) ? BIT(need->capability) : need->stand_in;
    TRY(set_capabilities(held, held & wanted));
    if (is_perf_refused() || (duties->opens_uprobe_events && are_uprobes_refused()))
        wanted |= BIT(CAP_SYS_ADMIN);
    if (is_write_refused(duties->store_folder))
        wanted |= BIT(CAP_DAC_OVERRIDE);
    *out = held & wanted;
    return set_capabilities(held, held);
}

/* Workers are this program again, and the kernel refuses to start a file whose own capabilities
 * are out of bounds. no_new_privs keeps them from being granted. */
static struct error *narrow_bounds(uint64_t kept)
{
    uint64_t bounds = kept | take_permitted(cap_get_file("/proc/self/exe"));

    for (cap_value_t capability = 0; capability < capability_count(); capability++) {
        if (!(bounds & BIT(capability)) && cap_drop_bound(capability))
            return error_errno(errno, "cannot narrow the capability bounding set");
    }
    return NULL;
}

static char *list_names(uint64_t mask)
{
    char *list = NULL;

    for (cap_value_t capability = 0; capability < capability_count(); capability++) {
        char *name = mask & BIT(capability) ? cap_to_name(capability) : NULL;

        if (name) {
            AUTO_FREE char *before = list;

            list = before ? xasprintf("%s,%s", before, name) : xstrdup(name);
            cap_free(name);
        }
    }
    return list ? list : xstrdup("none");
}

struct error *privileges_drop(const struct duties *duties, char **kept)
{
    uint64_t held = take_permitted(cap_get_proc());
    uint64_t needed = 0;

    TRY(choose(held, duties, &needed));
    if (held & BIT(CAP_SETPCAP))
        TRY(narrow_bounds(needed));
    TRY(set_capabilities(needed, needed));
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        return error_errno(errno, "cannot set no_new_privs");
    *kept = list_names(needed);
    return NULL;
}

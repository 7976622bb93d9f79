#include "process/identity.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "process/proc.h"

#define STAT_FIELDS_FROM_NAME_TO_START 20

static const char *read_text(uint32_t pid, const char *entry, struct bytes *text)
{
    return proc_read_entry(pid, entry, MIB, text) ? (const char *)text->items : "";
}

static bool last_number_of_line(const char *text, const char *key, uint32_t *number)
{
    const char *line = strstr(text, key);
    const char *tab = line ? memrchr(line, '\t', 1 + strcspn(line + 1, "\n")) : NULL;

    if (tab)
        *number = (uint32_t)strtoul(tab, NULL, 10);
    return tab != NULL;
}

bool process_identity_read(uint32_t pid, struct process_identity *out)
{
    AUTO_BYTES struct bytes status_bytes = {0};
    AUTO_BYTES struct bytes stat_bytes = {0};
    const char *status = read_text(pid, "status", &status_bytes);
    const char *field = strrchr(read_text(pid, "stat", &stat_bytes), ')');
    struct process_identity identity = {.pid = pid, .own_pid = pid};

    for (int i = 0; field && i < STAT_FIELDS_FROM_NAME_TO_START; i++)
        field = strchr(field + 1, ' ');
    if (!field || !last_number_of_line(status, "\nUid:", &identity.user))
        return false;
    last_number_of_line(status, "\nNSpid:", &identity.own_pid);
    identity.start_ticks = strtoull(field, NULL, 10);
    identity.started_unix_ns =
        clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) +
        identity.start_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    *out = identity;
    return true;
}

int64_t process_identity_clock_offset_ns(uint32_t pid)
{
    AUTO_BYTES struct bytes text = {0};
    const char *line = strstr(read_text(pid, "timens_offsets", &text), "monotonic");
    char *end;

    if (!line)
        return 0;

    int64_t seconds = strtoll(line + strlen("monotonic"), &end, 10);

    return seconds * (int64_t)NS_PER_SECOND + strtoll(end, NULL, 10);
}

static int open_tmp_of_thread(uint32_t tid)
{
    AUTO_FREE char *root = xasprintf("/proc/%u/root", tid);
    AUTO_FD int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct open_how how = {
        .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
    };

    return root_fd < 0 ? -1 : (int)syscall(SYS_openat2, root_fd, "/tmp", &how, sizeof(how));
}

int process_identity_open_tmp(uint32_t pid)
{
    int fd = open_tmp_of_thread(pid);

    return fd < 0 ? open_tmp_of_thread(proc_other_thread(pid)) : fd;
}

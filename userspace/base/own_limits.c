#include "base/own_limits.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"

enum {
    STATM_SIZE = 0,
    STATM_DATA = 5,
};

struct own_memory own_memory_read(void)
{
    AUTO_BYTES struct bytes statm = {0};
    AUTO_ERROR struct error *unread = file_read("/proc/self/statm", KIB, &statm);
    char *field = (char *)statm.items;
    rlim_t bytes[STATM_DATA + 1] = {0};

    for (size_t i = 0; !unread && i < ARRAY_LEN(bytes); i++)
        bytes[i] = strtoull(field, &field, 10) * (rlim_t)getpagesize();
    return (struct own_memory){bytes[STATM_SIZE], bytes[STATM_DATA]};
}

void own_limit_raise(int resource, rlim_t wanted)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) || limit.rlim_cur >= wanted)
        return;
    if (limit.rlim_max < wanted && !setrlimit(resource, &(struct rlimit){wanted, wanted}))
        return;
    limit.rlim_cur = limit.rlim_max < wanted ? limit.rlim_max : wanted;
    setrlimit(resource, &limit);
}

struct error *own_limit_lower(int resource, rlim_t value)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit))
        return error_errno(errno, "cannot read a resource limit");
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, value);
    return setrlimit(resource, &limit) ? error_errno(errno, "cannot lower a resource limit") : NULL;
}

void own_memory_yield(void)
{
    AUTO_FD int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    error_free(fd_write_all(score, "1000", strlen("1000")));
}

struct error *own_memory_unshare(void)
{
    AUTO_BYTES struct bytes maps = {0};

    TRY(file_read("/proc/self/maps", 16 * MIB, &maps));
    for (char *rest = (char *)maps.items, *line; (line = strsep(&rest, "\n")) && *line;) {
        uintptr_t start = strtoull(line, &line, 16);
        uintptr_t end = strtoull(line + 1, &line, 16);
        const char *rights = line + 1;

        if (rights[3] == 's' && (rights[1] == 'w' || strstr(rights, "anon_inode:")) &&
            munmap((void *)start, end - start))
            return error_errno(errno, "cannot unmap shared memory");
    }
    return NULL;
}

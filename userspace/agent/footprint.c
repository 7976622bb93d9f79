#include "agent/footprint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STAT_COMM = 2,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_RESIDENT_PAGES = 24,
};

struct usage {
    uint64_t cpu_ns;
    uint64_t resident_bytes;
};

static struct usage read_usage(const char *stat_path)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *error = file_read(stat_path, 4 * KIB, &text);
    const char *at = error ? NULL : strrchr((const char *)text.items, ')');
    uint64_t fields[STAT_RESIDENT_PAGES + 1] = {0};

    for (size_t i = STAT_COMM + 1; i < ARRAY_LEN(fields) && at && (at = strchr(at, ' ')); i++)
        fields[i] = strtoull(++at, NULL, 10);
    return (struct usage){
        .cpu_ns = (fields[STAT_USER_TICKS] + fields[STAT_SYSTEM_TICKS]) *
                  (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK)),
        .resident_bytes = fields[STAT_RESIDENT_PAGES] * (uint64_t)sysconf(_SC_PAGESIZE),
    };
}

static void add_live_children(struct footprint *footprint)
{
    AUTO_BYTES struct bytes list = {0};
    AUTO_ERROR struct error *error = file_read("/proc/thread-self/children", 64 * KIB, &list);
    char *at = (char *)list.items;

    for (unsigned long pid; !error && (pid = strtoul(at, &at, 10));) {
        AUTO_FREE char *path = xasprintf("/proc/%lu/stat", pid);
        struct usage usage = read_usage(path);

        footprint->workers_cpu_ns += usage.cpu_ns;
        footprint->workers_resident_bytes += usage.resident_bytes;
    }
}

struct footprint footprint_read(void)
{
    struct rusage ended = {0};
    struct timeval sum;

    getrusage(RUSAGE_CHILDREN, &ended);
    timeradd(&ended.ru_utime, &ended.ru_stime, &sum);

    struct footprint footprint = {
        .own_cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID),
        .workers_cpu_ns = timespec_to_ns((struct timespec){sum.tv_sec, sum.tv_usec * 1000}),
        .own_resident_bytes = read_usage("/proc/self/stat").resident_bytes,
    };

    add_live_children(&footprint);
    return footprint;
}

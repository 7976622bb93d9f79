#include "process/mapped_bytes.h"

#include <sys/param.h>

#include "process/kernel_clock.h"

/* The present, on both clocks. */
struct instant {
    uint64_t kernel_ns;
    uint64_t unix_ns;
};

static struct instant read_clocks(const struct bytes_clock *clock)
{
    return (struct instant){kernel_clock_now_ns(clock->offset_ns), clock_ns(CLOCK_REALTIME)};
}

/* A time that lies ahead counts as now. */
static uint64_t to_kernel_ns(struct instant now, uint64_t unix_ns)
{
    return now.kernel_ns - MIN(now.kernel_ns, now.unix_ns - MIN(now.unix_ns, unix_ns));
}

static struct mapping_doubt weigh(const struct mapping *mapping, const struct opened_file *opened,
                                  const struct file_origin *origin, const struct bytes_clock *clock)
{
    const struct object_file *file = mapping->file;
    struct instant now = read_clocks(clock);
    uint64_t known_ns = to_kernel_ns(now, file->known_since_ns);
    uint64_t changed_ns = to_kernel_ns(now, file->changed_by_ns);
    struct mapping_doubt doubt = {0};

    if (known_ns <= MAX(mapping->mapped_ns, clock->swept_ns))
        return doubt;
    doubt.until_ns = known_ns;
    if (file->written_ns > origin->mapped_unix_ns)
        doubt.written_ns = changed_ns;
    if (opened && opened->seen_mapped_ns)
        doubt.seen_ns = kernel_clock_from_ours(clock->offset_ns, opened->seen_mapped_ns);
    else if (!opened && file_errand_is_still_mapped(object_files_helpers(file->owner),
                                                    &mapping->region, origin))
        doubt.seen_ns = kernel_clock_now_ns(clock->offset_ns);
    /* A library that is rewritten and loaded again lands where it was, and looks the same. */
    doubt.may_have_seen_successor = !mapping->is_main_program && changed_ns > mapping->mapped_ns &&
                                    changed_ns > clock->swept_ns;
    return doubt;
}

uint64_t mapped_bytes_unix_ns(const struct mapping *mapping, const struct bytes_clock *clock)
{
    struct instant now = read_clocks(clock);

    return mapping->mapped_ns ? now.unix_ns - (now.kernel_ns - mapping->mapped_ns) : 0;
}

void mapped_bytes_set_file(struct mapping *mapping, struct object_file *file,
                           const struct opened_file *opened, struct object_files *files,
                           const struct file_origin *origin, const struct bytes_clock *clock)
{
    mapping_set_file(mapping, file);
    mapping->doubt = weigh(mapping, opened, origin, clock);
    if (mapping->file->is_elf)
        return;

    /* Some JIT compilers keep their code in shared memory, which has an inode. A library that is
     * being written over is no ELF file either, for a moment. */
    mapping_set_file(mapping, NULL);
    if (mapping->doubt.until_ns && !mapping->region.is_shared &&
        (!mapping->doubt.seen_ns || (mapping->mapped_ns && mapping->doubt.written_ns)))
        mapping->file = object_files_stand_in(files, &mapping->region);
}

static bool is_too_early(const struct mapped_range *range, uint64_t time_ns,
                         const struct bytes_clock *clock)
{
    struct mapping_doubt *doubt = &range->mapping->doubt;
    bool was_seen = doubt->seen_ns && range->died_ns > doubt->seen_ns &&
                    (!doubt->may_have_seen_successor || clock->synced_ns >= doubt->seen_ns);

    if (time_ns >= doubt->until_ns)
        doubt->until_ns = 0;
    return time_ns < doubt->written_ns || (doubt->until_ns && !was_seen);
}

/* A write in place changes the code of whoever still has the file mapped. The kernel allows none to
 * a running program. */
static bool is_too_late(const struct mapped_range *range, uint64_t time_ns,
                        const struct bytes_clock *clock)
{
    if (range->mapping->is_main_program)
        return false;

    uint64_t written_ns = object_file_overwritten_ns(range->mapping->file, clock->synced_ns);

    if (!written_ns)
        return false;
    /* Code that was loaded anew had been unloaded for the write, so its last tick is its own. */
    if (range->died_ns != UINT64_MAX)
        written_ns += file_time_slack_ns(written_ns);
    return time_ns >= to_kernel_ns(read_clocks(clock), written_ns);
}

struct mapping *mapped_bytes_at(const struct mapped_range *range, struct object_files *files,
                                uint64_t time_ns, const struct bytes_clock *clock)
{
    struct mapping *mapping = range->mapping;

    if (!mapping->file || mapping->file->is_missing ||
        (!is_too_early(range, time_ns, clock) && !is_too_late(range, time_ns, clock)))
        return mapping;
    return mapping_stand_in(mapping, files);
}

#include "process/file_opener.h"

#include <stdlib.h>

#include "base/u64_map.h"
#include "process/file_errands.h"
#include "process/kernel_clock.h"

struct late_open {
    LIST_ENTRY(late_open) link;
    struct file_opener *opener;
    struct mapping *mapping; /* held */
    struct file_origin origin;
    uint64_t asked_ns;
};

static void end_late_open(struct late_open *late)
{
    LIST_REMOVE(late, link);
    late->mapping->awaited_since_ns = 0;
    mapping_release(late->mapping);
    free(late);
}

void file_opener_free(struct file_opener *opener)
{
    for (struct late_open *next, *late = LIST_FIRST(&opener->late); late; late = next) {
        next = LIST_NEXT(late, link);
        helpers_cancel(opener->helpers, late);
        end_late_open(late);
    }
}

static void take_reply(struct file_opener *opener, struct mapping *mapping,
                       const struct file_origin *origin, struct errand_message *reply)
{
    AUTO_OPENED struct opened_file opened = opened_file_from_reply(reply);
    struct object_file *file =
        object_files_adopt(opener->files, &mapping->region, &opened, mapping);

    mapped_bytes_set_file(mapping, file, &opened, opener->files, origin, opener->clock);
}

static void on_late_reply(void *context, struct errand_message *reply)
{
    struct late_open *late = context;
    const struct object_file *file = late->mapping->file;

    /* A process that shares the mapping may have been quicker. */
    if (file && file->is_missing && reply)
        take_reply(late->opener, late->mapping, &late->origin, reply);
    else if (file && file->is_missing)
        late->mapping->opened_for = 0;
    end_late_open(late);
}

void file_opener_open(struct file_opener *opener, struct mapping *mapping,
                      struct file_origin origin)
{
    struct object_file *held = object_files_find_held(opener->files, &mapping->region);

    origin.mapped_unix_ns = mapped_bytes_unix_ns(mapping, opener->clock);
    if (held) {
        mapped_bytes_set_file(mapping, held, NULL, opener->files, &origin, opener->clock);
        return;
    }

    AUTO_MESSAGE struct errand_message reply = {0};
    AUTO_FREE struct late_open *late = xcalloc(1, sizeof(*late));
    enum errand_outcome outcome =
        file_errand_open(opener->helpers, &mapping->region, &origin, on_late_reply, late, &reply);

    take_reply(opener, mapping, &origin, outcome == ERRAND_DONE ? &reply : NULL);
    if (outcome == ERRAND_FAILED)
        mapping->opened_for = 0; /* so its next sample tries again */
    if (outcome != ERRAND_LATE)
        return;
    *late = (struct late_open){.opener = opener, .mapping = mapping, .origin = origin};
    late->asked_ns = kernel_clock_now_ns(opener->clock->offset_ns);
    mapping->users++;
    if (!mapping->awaited_since_ns)
        mapping->awaited_since_ns = late->asked_ns;
    LIST_INSERT_HEAD(&opener->late, late, link);
    late = NULL;
}

static bool is_awaited(const struct mapped_range *range, uint64_t since_ns)
{
    return range->mapping->awaited_since_ns > since_ns;
}

bool file_opener_is_awaited(const struct file_opener *opener, const struct address_space *space,
                            uint64_t since_ns)
{
    const struct late_open *newest = LIST_FIRST(&opener->late);

    if (!newest || newest->asked_ns <= since_ns)
        return false;
    RANGE_SET_FOR_EACH(range, &space->current) {
        if (is_awaited(range, since_ns))
            return true;
    }
    VEC_FOR_EACH(range, &space->history) {
        if (is_awaited(range, since_ns))
            return true;
    }
    return false;
}

static void open_again(struct file_opener *opener, struct mapping *mapping,
                       struct file_origin origin)
{
    AUTO_MESSAGE struct errand_message reply = {0};

    origin.mapped_unix_ns = mapped_bytes_unix_ns(mapping, opener->clock);
    if (file_errand_open(opener->helpers, &mapping->region, &origin, NULL, NULL, &reply) !=
        ERRAND_DONE)
        return;

    AUTO_OPENED struct opened_file opened = opened_file_from_reply(&reply);

    object_file_hold_through(mapping->file, &mapping->region, &opened, mapping);
}

bool file_opener_review_mounts(struct file_opener *opener, const struct address_space *space,
                               struct file_origin origin)
{
    AUTO(u64_map_free) struct u64_map used_mounts = {0};
    const struct file_origin alone = {.pid = origin.pid};

    RANGE_SET_FOR_EACH(range, &space->current) {
        struct mapping *mapping = range->mapping;
        struct object_file *file = mapping->file;

        if (file && object_file_lacks_holder(file))
            open_again(opener, mapping, origin);
        if (!file || file->holder != mapping || file->is_on_needed_mount ||
            u64_map_get(&used_mounts, file->mount_id))
            continue;
        if (!file_errand_is_still_mapped(opener->helpers, &mapping->region, &alone))
            return true;
        u64_map_put(&used_mounts, file->mount_id, file);
    }
    return false;
}

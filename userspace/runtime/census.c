#include "runtime/census.h"

#include "base/clock.h"
#include "process/proc.h"

/* A process can map any number of files that have a runtime's name. */
#define MAX_FILES_OF_PROCESS 8

struct candidates {
    VEC(struct object_file *) objects; /* held */
    struct id_list pids;               /* one for each object */
};

static void add_candidates(const struct inspector *inspector, struct object_files *files,
                           uint32_t pid, struct candidates *out)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    bool was_read = false;
    size_t opened = 0;

    if (!file_errand_read_maps(object_files_helpers(files), pid, &maps, &was_read) || !was_read)
        return;
    VEC_FOR_EACH(region, &maps.regions) {
        if (inspector_prospect(inspector, region, region == maps.regions.items) != PROSPECT_LIKELY)
            continue;
        if (opened++ == MAX_FILES_OF_PROCESS)
            break;

        struct object_file *object =
            object_files_open(files, region, &(struct file_origin){.pid = pid});

        if (object->is_elf) {
            VEC_PUSH(&out->objects, object);
            VEC_PUSH(&out->pids, pid);
        } else {
            object_file_release(object);
        }
    }
}

void runtime_census(struct inspector *inspector, struct object_files *files,
                    const struct id_list *pids, uint64_t patience_ns, struct id_list *out)
{
    if (inspector_ignores_all(inspector))
        return;

    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + patience_ns;
    struct candidates found = {0};

    for (size_t i = 0; i < pids->len && clock_ns(CLOCK_MONOTONIC) < deadline_ns; i++)
        add_candidates(inspector, files, pids->items[i], &found);
    inspector_look_now(inspector, found.objects.items, found.objects.len, patience_ns);
    for (size_t i = 0; i < found.objects.len; i++) {
        const struct inspected_file *file = inspector_recall(inspector, found.objects.items[i]);
        uint32_t pid = found.pids.items[i];

        if (file && inspected_file_is_supported(file) &&
            (!out->len || out->items[out->len - 1] != pid))
            VEC_PUSH(out, pid);
        object_file_release(found.objects.items[i]);
    }
    VEC_FREE(&found.objects);
    VEC_FREE(&found.pids);
}

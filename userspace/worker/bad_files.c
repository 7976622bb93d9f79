#include "worker/bad_files.h"

#include <stdlib.h>

#define FOR_GOOD UINT64_MAX

struct fault {
    uint64_t end_ns; /* 0 once the suspension is over */
    uint64_t task;   /* that last failed */
    unsigned suspensions;
};

void bad_files_free(struct bad_files *set)
{
    U64_MAP_FOR_EACH(slot, &set->faults)
        free(slot->value);
    u64_map_free(&set->faults);
    *set = (struct bad_files){0};
}

bool bad_files_has(const struct bad_files *set, uint64_t file_id)
{
    const struct fault *fault = u64_map_get(&set->faults, file_id);

    return fault && fault->end_ns;
}

bool bad_files_has_for_good(const struct bad_files *set, uint64_t file_id)
{
    const struct fault *fault = u64_map_get(&set->faults, file_id);

    return fault && fault->end_ns == FOR_GOOD;
}

static struct fault *fault_of(struct bad_files *set, uint64_t file_id)
{
    struct fault *fault = u64_map_get(&set->faults, file_id);

    if (fault)
        return fault;
    if (set->faults.len >= BAD_FILES_MAX)
        bad_files_free(set);
    fault = xcalloc(1, sizeof(*fault));
    u64_map_put(&set->faults, file_id, fault);
    return fault;
}

void bad_files_add(struct bad_files *set, uint64_t file_id)
{
    fault_of(set, file_id)->end_ns = FOR_GOOD;
}

void bad_files_suspend(struct bad_files *set, uint64_t file_id, uint64_t task, uint64_t now_ns)
{
    struct fault *fault = fault_of(set, file_id);

    fault->task = task;
    if (!fault->end_ns)
        fault->end_ns = now_ns + worker_retry_pause_ns(++fault->suspensions);
}

bool bad_files_review(struct bad_files *set, uint64_t file_id, uint64_t now_ns)
{
    struct fault *fault = u64_map_get(&set->faults, file_id);

    if (!fault || !fault->end_ns || now_ns < fault->end_ns)
        return false;
    fault->end_ns = 0;
    return true;
}

void bad_files_acquit(struct bad_files *set, uint64_t file_id, uint64_t task)
{
    const struct fault *fault = u64_map_get(&set->faults, file_id);

    if (fault && !fault->end_ns && fault->task == task)
        free(u64_map_remove(&set->faults, file_id));
}

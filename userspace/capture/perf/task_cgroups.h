/* The cgroup of a sample, for its labels and for the target's filters.
 *
 * A perf sample has at most the number of one hierarchy's cgroup, so the path comes from /proc. It
 * is read again when that number changes, and after task_cgroups_expire. */
#pragma once

#include "abi/sample.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/u64_map.h"
#include "capture/config.h"

struct task_cgroup {
    uint64_t hash;      /* as in struct sample: 0 for the root, and where it is not known */
    struct bytes names; /* as in struct captured_sample */
    bool is_in_target;  /* it passes --cgroup and --container */
};

/* A zeroed one is closed. */
struct task_cgroups {
    const struct capture_target *target;
    char *target_path;      /* as /proc shows it; or NULL */
    struct u64_map by_text; /* owns them */
    struct u64_map by_task;
    struct u64_map by_number; /* for a task that has ended before we could look */
    struct task_cgroup unknown;
};

MUST_USE struct error *task_cgroups_open(struct task_cgroups *cgroups,
                                         const struct capture_target *target);
void task_cgroups_close(struct task_cgroups *cgroups);

/* `number` is the sample's PERF_SAMPLE_CGROUP, or 0. Valid until task_cgroups_expire. */
const struct task_cgroup *task_cgroups_find(struct task_cgroups *cgroups, const struct sample *head,
                                            uint64_t number);

void task_cgroups_expire(struct task_cgroups *cgroups);

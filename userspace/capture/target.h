/* Checks a target, and sets the sampler's filters for it. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/pattern.h"
#include "capture/bpf/sampler.h"

/* A zeroed one is closed. */
struct target_filter {
    const struct capture_target *target;
    struct sampler *sampler;
    struct shared_array pids;
    struct shared_array tids;
    struct pattern *comm_pattern; /* or NULL */
};

/* Says which PID, thread, cgroup or container does not exist. It needs no privileges. */
MUST_USE struct error *target_check(const struct capture_target *target);

/* Fills an empty list with the processes that the target has now, as far as it names any. */
void target_list_processes(const struct capture_target *target, struct id_list *out);

/* Likewise for any target: all processes for the whole system, and only those whose name suits. */
void target_list_running(const struct capture_target *target, struct id_list *out);

/* Whether target_list_running would list the process. */
bool target_has_process(const struct capture_target *target, uint32_t pid);

/* Takes a folder, or a path as /proc/PID/cgroup shows it. */
MUST_USE struct error *target_open_cgroup(const char *path, int *out);

/* After a failure the filter still has to be closed. */
MUST_USE struct error *target_filter_open(struct target_filter *filter,
                                          const struct capture_target *target,
                                          struct sampler *sampler);
void target_filter_close(struct target_filter *filter);

void target_filter_add_pid(struct target_filter *filter, uint32_t pid);

/* Those that were added, and the children that they have started since. Some may have ended. */
bool target_filter_has_pid(const struct target_filter *filter, uint32_t pid);
void target_filter_list_pids(const struct target_filter *filter, struct id_list *out);

/* False where no sample of this process can pass, so that its events need no attention. */
bool target_filter_may_sample(const struct target_filter *filter, uint32_t pid);

/* BPF has no regular expressions. It samples a name until this has refused it once. */
bool target_filter_accepts_comm(struct target_filter *filter, const char comm[COMM_BYTES]);

/* Likewise for a cgroup outside the target container. A sample whose `names` were lost passes, so
 * that the loss is counted. */
bool target_filter_accepts_cgroup(struct target_filter *filter, uint64_t hash, struct span names);

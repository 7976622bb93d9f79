/* Has a helper set a uprobe's breakpoints, so that the loop does not wait for that.
 *
 * A process's first perf event of a uprobe reads the file, and takes the lock on the mappings of
 * every process that maps it. Further events of that process do neither while the first is open. */
#pragma once

#include "base/id_list.h"
#include "helper/helper.h"

struct event;

/* A zeroed one is not in use. */
struct probe_primer {
    struct helper *helper;
    struct dying_children dying;
    struct event *ready;
    size_t awaited_count; /* of the processes */
    VEC(int) fds;
};

/* Activates `ready` when `awaited_count` comes to 0. A failure is passed over, since the events
 * that are opened next meet it again. */
void probe_primer_start(struct probe_primer *primer, uint64_t event_id, const struct id_list *pids,
                        struct event *ready);

void probe_primer_free(struct probe_primer *primer);

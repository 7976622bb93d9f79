/* A uprobe that is defined in tracefs. Only of such a one can a task's children inherit an event:
 * for any other, the kernel looks for the file's path in the memory of whoever forks.
 *
 * The definition alone sets no breakpoint, but holds its file's mount, and would outlive us. So a
 * small process removes it when we end, however we do. If that is killed too, a later run does it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "capture/sources/probe/probe_config.h"

/* A zeroed one is not defined. */
struct uprobe_event {
    uint64_t id; /* the `config` of a PERF_TYPE_TRACEPOINT event */
    pid_t remover;
    int lifeline_fd; /* the remover waits for this to close */
};

/* Whatever the result, the caller removes `event`. */
MUST_USE struct error *uprobe_event_define(struct uprobe_event *event,
                                           const struct probe_config *probe);

/* Its perf events have been closed. */
void uprobe_event_remove(struct uprobe_event *event);

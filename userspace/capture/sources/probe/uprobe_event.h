/* A uprobe that is defined in tracefs. Only of such a one can a task's children inherit an event:
 * for any other, the kernel looks for the file's path in the memory of whoever forks.
 *
 * The definition alone sets no breakpoint, but holds its file's mount, and would outlive us. So a
 * small process removes it when we end, however we do. If that is killed too, a later run does it.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

/* A definition names its file by this and the number of our descriptor. */
#define UPROBE_PATH_START "/proc/self/fd/"

struct uprobe_place {
    int file_fd; /* borrowed; O_PATH will do */
    uint64_t offset;
};

struct uprobe_places {
    struct uprobe_place *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* A zeroed one is not defined. */
struct uprobe_event {
    uint64_t id; /* the `config` of a PERF_TYPE_TRACEPOINT event */
    pid_t remover;
    int lifeline_fd; /* the remover waits for this to close */
};

/* One event has all the places, so it takes one descriptor for each thread however many they are.
 * Whatever the result, the caller removes `event`. */
MUST_USE struct error *uprobe_event_define(struct uprobe_event *event,
                                           const struct uprobe_places *places);

/* Its perf events have been closed. */
void uprobe_event_remove(struct uprobe_event *event);

/* Notices a program of a command that the heap sampler has not reached, because a wrapper has
 * changed LD_PRELOAD. It judges by the order in which the process maps its files. */
#pragma once

#include "base/notice.h"
#include "base/u64_map.h"
#include "process/event.h"

/* Set the first, and zero the rest. */
struct preload_watch {
    const struct notice_sink *notices;
    struct u64_map starts; /* by PID, until the sampler is mapped */
    bool has_warned;
};

/* For the events of the command's processes. */
void preload_watch_note_event(struct preload_watch *watch, const struct process_event *event);
void preload_watch_free(struct preload_watch *watch);

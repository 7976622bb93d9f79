/* Counts events in a command, in running processes, in a cgroup or on whole CPUs. */
#pragma once

#include "base/notice.h"
#include "event/count.h"
#include "event/spec.h"

/* With no task and no cgroup, it is all that runs on the CPUs. */
struct counter_scope {
    uint32_t command_pid;       /* counted from its next exec, with what it starts; or 0 */
    const struct id_list *pids; /* with the threads and children that they start from now on */
    const struct id_list *tids;
    int cgroup_fd;              /* or -1 */
    const struct id_list *cpus; /* empty: every CPU */
};

struct counter_state {
    int errnum;        /* why this host lacks the event, or 0 */
    bool is_user_only; /* we may not count the kernel, though the event asks for it */
};

struct counters;

#define AUTO_COUNTERS AUTO(counters_release)

/* They start stopped. `specs` must outlive them. An event that the host lacks is no failure. */
MUST_USE struct error *counters_open(const struct event_specs *specs,
                                     const struct counter_scope *scope,
                                     const struct notice_sink *notices, struct counters **out);
void counters_release(struct counters **reference);

/* A command's counters start by themselves. */
void counters_start(struct counters *counters);

struct counter_state counters_state(const struct counters *counters, size_t event);

/* What the event has counted since the last call, and since the start. */
void counters_read(struct counters *counters, size_t event, struct count *recent,
                   struct count *total);

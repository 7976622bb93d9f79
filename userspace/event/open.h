/* Opens events, and says why the kernel refused one. */
#pragma once

#include "event/spec.h"

/* perf_event_open. Returns -1 and sets errno on failure. */
int event_open(const struct perf_event_attr *attr, int pid, int cpu, int group_fd);

/* Whether an errno of event_open means that the host has no such event. */
bool event_is_unsupported(int errnum);

/* The line for an errno of event_open. It keeps the errno. */
MUST_USE struct error *event_open_error(const struct event_spec *spec, int errnum);

/* Opens a stopped counter and closes it. Returns 0 if any variant opens, or else an errno. */
int event_try_counting(const struct event_spec *spec);

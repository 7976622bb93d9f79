/* Learns pods from the names of the kubelet's log links. No log is opened. */
#pragma once

#include "agent/pods/pods_table.h"
#include "base/error.h"

struct event_base;
struct pods_logs;

/* Keeps `table` up to date, which must outlive the result. */
MUST_USE struct error *pods_logs_new(struct event_base *loop, const char *folder,
                                     struct pods_table *table, struct pods_logs **out);
void pods_logs_free(struct pods_logs *logs);

/* Reads the folder now, whether or not a change was announced. */
void pods_logs_scan(struct pods_logs *logs);

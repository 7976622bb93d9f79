/* Learns this node's pods from the Kubernetes API server: a list, then a watch, for ever. */
#pragma once

#include "agent/pods/pods.h"
#include "agent/pods/pods_table.h"

struct pods_api;

/* Keeps `table` up to date. It and `notices` must outlive the result. */
MUST_USE struct error *pods_api_new(struct event_base *loop, const struct pods_config *config,
                                    const struct notice_sink *notices, struct pods_table *table,
                                    struct pods_api **out);
void pods_api_free(struct pods_api *api);

uint64_t pods_api_failure_count(const struct pods_api *api);

/* Knows the pods of this node, and labels their samples with pod, namespace, container and node. */
#pragma once

#include <stdint.h>

#include "base/notice.h"
#include "profile/profile.h"

struct event_base;
struct pods;

/* Each may be NULL. All are copied. */
struct pods_config {
    const char *node;
    const char *api_url;            /* NULL: the API server is not asked */
    const char *credentials_folder; /* holds token and ca.crt; NULL for the service account's */
    const char *log_folder;         /* the kubelet's /var/log/containers, which needs no API */
};

struct pods_stats {
    uint64_t containers;
    uint64_t api_failures;
};

/* An API server that is down is no error. `notices` must outlive the result. */
MUST_USE struct error *pods_new(struct event_base *loop, const struct pods_config *config,
                                const struct notice_sink *notices, struct pods **out);
void pods_free(struct pods *pods);

void pods_label(struct pods *pods, struct profile *profile);

struct pods_stats pods_read_stats(const struct pods *pods);

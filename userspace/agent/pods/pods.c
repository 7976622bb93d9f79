#include "agent/pods/pods.h"

#include <stdlib.h>
#include <sys/param.h>

#include "agent/pods/pods_api.h"
#include "agent/pods/pods_logs.h"
#include "process/cgroup.h"
#include "profile/relabel.h"

struct pods {
    char *node;
    struct pods_api *api;
    struct pods_logs *logs;
    struct pods_table from_api;
    struct pods_table from_logs;
};

struct error *pods_new(struct event_base *loop, const struct pods_config *config,
                       const struct notice_sink *notices, struct pods **out)
{
    struct pods *pods = xcalloc(1, sizeof(*pods));
    struct error *error = NULL;

    pods->node = config->node ? xstrdup(config->node) : NULL;
    if (config->log_folder)
        error = pods_logs_new(loop, config->log_folder, &pods->from_logs, &pods->logs);
    if (!error && config->api_url)
        error = pods_api_new(loop, config, notices, &pods->from_api, &pods->api);
    if (error)
        pods_free(pods);
    else
        *out = pods;
    return error;
}

void pods_free(struct pods *pods)
{
    if (!pods)
        return;
    pods_api_free(pods->api);
    pods_logs_free(pods->logs);
    pods_table_free(&pods->from_api);
    pods_table_free(&pods->from_logs);
    free(pods->node);
    free(pods);
}

static const struct pod_names *find(const struct pods *pods, const char *key)
{
    const struct pod_names *names = pods_table_find(&pods->from_api, key);

    return names ? names : pods_table_find(&pods->from_logs, key);
}

static void choose(void *context, const struct profile *profile, uint32_t labels,
                   struct pairs *added)
{
    const struct pods *pods = context;
    const struct profile_label *cgroup = profile_find_label(profile, labels, "cgroup");
    const char *path = cgroup ? profile_string(profile, cgroup->text) : "";
    char id[CONTAINER_ID_DIGITS + 1];
    char uid[POD_UID_MAX_CHARS + 1];
    const struct pod_names *names = cgroup_container_id(path, id) ? find(pods, id) : NULL;

    /* The status trails a container's start, and never lists the pause container. */
    if (!names && cgroup_pod_uid(path, uid))
        names = find(pods, uid);
    if (pods->node)
        pairs_set(added, "node", pods->node);
    if (!names)
        return;
    pairs_set(added, "namespace", names->namespace);
    pairs_set(added, "pod", names->pod);
    if (names->container)
        pairs_set(added, "container", names->container);
}

void pods_label(struct pods *pods, struct profile *profile)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (pods->logs)
        pods_logs_scan(pods->logs);
    profile_relabel(profile, choose, pods);
    /* Only afterwards, so that no interval is too long for its pods to be remembered. */
    pods_table_sweep(&pods->from_api, now_ns);
    pods_table_sweep(&pods->from_logs, now_ns);
}

struct pods_stats pods_read_stats(const struct pods *pods)
{
    uint64_t from_api = pods_table_container_count(&pods->from_api);
    uint64_t from_logs = pods_table_container_count(&pods->from_logs);

    return (struct pods_stats){
        .containers = MAX(from_api, from_logs),
        .api_failures = pods->api ? pods_api_failure_count(pods->api) : 0,
    };
}

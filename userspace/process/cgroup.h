/* What the path of a cgroup says: its systemd unit, its container and its pod.
 *
 * Units and containers nest. Each answer is the innermost one. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"

#define CONTAINER_ID_DIGITS 64
#define CONTAINER_ID_MIN_DIGITS 12
#define POD_UID_MAX_CHARS 36

/* Joins names as the sampler sends them. A path that was cut starts with "...". Caller frees. */
char *cgroup_path_from_names(struct span names);

/* NULL where there is none. Caller frees. */
char *cgroup_systemd_unit(const char *path);

bool cgroup_container_id(const char *path, char id[CONTAINER_ID_DIGITS + 1]);

/* With dashes, as Kubernetes writes it. A static pod's is 32 digits. */
bool cgroup_pod_uid(const char *path, char uid[POD_UID_MAX_CHARS + 1]);

/* Whether the path is in, or anywhere below, a container whose ID starts so. */
bool cgroup_is_in_container(const char *path, const char *id_prefix);

/* Fails unless exactly one such container has a process in our PID namespace. */
MUST_USE struct error *cgroup_require_container(const char *id_prefix);

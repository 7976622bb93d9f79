/* The processes of a cgroup or a container that our PID namespace shows. */
#pragma once

#include "base/id_list.h"

#define CGROUP_MEMBERS_MAX 256

/* Both append, and stop at the limit. */
void cgroup_members(int folder_fd, struct id_list *pids);
void cgroup_members_of_container(const char *id_prefix, struct id_list *pids);

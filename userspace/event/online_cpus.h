/* Which CPUs perf events can be opened on. */
#pragma once

#include "base/id_list.h"

#define ONLINE_CPUS_PATH "/sys/devices/system/cpu/online"
#define EVENT_MAX_CPU 8191

MUST_USE struct error *online_cpus_read(struct id_list *out);

/* Those, and the ones that are there but offline. A task's event can be opened on any of them. */
MUST_USE struct error *present_cpus_read(struct id_list *out);

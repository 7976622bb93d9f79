/* The uprobes on the hooks of one copy of the heap sampler. They are in every process that maps the
 * file, from its first instruction on, and they go with their descriptors. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/heap_hooks.h"

#define PRELOAD_LINK_ATTACH_TYPE 48 /* BPF_TRACE_UPROBE_MULTI */

/* Whether the kernel attaches uprobes by BPF links, as Linux 6.6 does. That takes no CAP_SYS_ADMIN,
 * and the program must have been loaded for PRELOAD_LINK_ATTACH_TYPE. */
bool preload_probes_use_links(void);

/* Returns 0 or an errno. The descriptors that are not needed are -1. It may block on the file, and
 * so may closing the descriptors. */
int preload_probes_insert(int file_fd, uint64_t first_hook, int program_fd, bool uses_links,
                          int fds[HEAP_HOOK_COUNT]);

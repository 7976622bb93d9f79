/* Stands in for /proc and the clock, where the processes ran at another time or on another machine.
 * Its events tell the whole story, and PROCESS_LEADER_EXIT is the end of the last thread. */
#pragma once

#include "process/event.h"

struct recording {
    /* Returns a descriptor of the very file that was mapped, for the caller to close; or -1.
     * Regions with the same inode and name are taken to show the same file. */
    int (*open_file)(void *context, const struct code_region *region);

    /* How far it has been played. */
    uint64_t (*now_ns)(void *context);

    /* The rest may be NULL. These two open the files that name generated code, as `open_file` does.
     * `born_ns` is the process's start, or 0 where that is not known. */
    int (*open_perf_map)(void *context, uint32_t pid, uint64_t born_ns);
    int (*open_jitdump)(void *context, const struct code_region *region);
    bool has_monotonic_clock; /* so a jitdump's times can be compared with its own */

    /* Gives NULL where the running kernel's symbols name an address, and otherwise what to show. */
    const char *(*kernel_stand_in)(void *context, uint64_t address);

    void *context;
};

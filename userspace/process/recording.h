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

    void *context;
};

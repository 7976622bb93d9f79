/* Tells which running processes have a supported runtime, before they have been sampled.
 *
 * Those that have used the most CPU time are looked at first, while the caller waits. The rest
 * follow from the loop, in short steps. Of each process it opens only the program, and the files
 * that have a runtime's usual name. */
#pragma once

#include "base/id_list.h"
#include "runtime/inspector.h"

struct census;

struct census_config {
    struct inspector *inspector;
    struct object_files *files;

    /* Returns true where it has loaded a walker, whose time is not counted. */
    bool (*on_found)(void *context, uint32_t pid);
    void *context;
};

/* For the first processes, opening, inspecting and `on_found` may each take `patience_ns`. Returns
 * NULL where there is nothing to look for. */
struct census *census_start(struct event_base *loop, const struct census_config *config,
                            const struct id_list *pids, uint64_t patience_ns);
void census_free(struct census *census);

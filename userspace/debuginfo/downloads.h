/* Files from debuginfod: those in its cache folder, on their way, or known to be missing.
 * Child processes do all that touches the network. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/notice.h"
#include "debuginfo/download_job.h"

struct event_base;
struct downloads;

enum download_state {
    DOWNLOAD_MISSING, /* also the state of ticket 0 */
    DOWNLOAD_RUNNING,
    DOWNLOAD_OVERDUE, /* still running, and not worth a second wait */
    DOWNLOAD_ARRIVED,
};

/* With `urls` NULL or blank, nothing is ever found. The pointers are borrowed. `on_end` runs from
 * the loop whenever a download has ended. */
struct downloads *downloads_new(struct event_base *loop, const char *urls,
                                const struct notice_sink *notices, void (*on_end)(void *context),
                                void *context);
void downloads_free(struct downloads *downloads);

bool downloads_are_enabled(const struct downloads *downloads);

/* The path of the file in the cache, for the caller to free. Else NULL, and where it may yet
 * arrive, `*ticket` is set. `what` is DOWNLOAD_DEBUG_FILE or DOWNLOAD_BINARY. */
char *downloads_find(struct downloads *downloads, const char *build_id, const char *what,
                     uint64_t *ticket);

enum download_state downloads_state(const struct downloads *downloads, uint64_t ticket);

/* Marks it overdue. The user is told the first time. */
void downloads_stop_waiting(struct downloads *downloads, uint64_t ticket, uint64_t waited_ns);

/* Runs errands on other processes' files and memory, so that none can stall the loop.
 *
 * Nearly every errand takes microseconds, so the caller waits for it. A helper that blocks for more
 * than a few milliseconds is left to its errand, and a new one takes over. Until it is back,
 * errands about the same subject are its own, so a mount that hangs holds up only what is on it. */
#pragma once

#include "helper/helper.h"

struct helpers;

/* What an errand may have to wait for. */
struct errand_subjects {
    uint64_t first; /* such as its process */

    /* A file, or 0. It counts as blocked once several first subjects wait for it. */
    uint64_t second;

    /* What many subjects may all wait for, such as a file system; or 0. It gets only a part of the
     * helpers. */
    uint64_t group;
};

enum errand_outcome {
    ERRAND_DONE,
    ERRAND_LATE, /* its `done` will run, unless it is cancelled or never ends */
    ERRAND_FAILED,
};

struct helpers *helpers_new(struct event_base *loop);

/* Drops the errands that are late, without calling their `done`. */
void helpers_free(struct helpers *helpers);

/* Replaces the helper in use with a fork of the process as it is now: with its privileges, and with
 * no more of its memory than it has now. */
void helpers_renew(struct helpers *helpers);

/* An errand without `done` fails where it would be late. With NULL for `helpers`, the errand runs
 * in this process, for as long as it takes. */
enum errand_outcome helpers_run(struct helpers *helpers, struct errand_subjects subjects,
                                const struct errand *errand, struct errand_message *reply);

/* As helper_cancel. `helpers` may be NULL. */
void helpers_cancel(struct helpers *helpers, const void *context);

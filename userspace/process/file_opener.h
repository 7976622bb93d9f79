/* Gives mappings their files, and lets go of mounts that their processes no longer use.
 *
 * A mapping's file is open, missing, or on its way from a helper that is late. In the last case it
 * has a stand-in without contents meanwhile. */
#pragma once

#include <sys/queue.h>

#include "process/mapped_bytes.h"

/* Set the first three, which are borrowed, and zero the rest. */
struct file_opener {
    struct helpers *helpers;
    struct object_files *files;
    const struct bytes_clock *clock;
    LIST_HEAD(, late_open) late;
};

/* Gives up on the files that are on their way. */
void file_opener_free(struct file_opener *opener);

void file_opener_open(struct file_opener *opener, struct mapping *mapping,
                      struct file_origin origin);

/* Whether a file of `space` is on its way, and was asked for after `since_ns`. */
bool file_opener_is_awaited(const struct file_opener *opener, const struct address_space *space,
                            uint64_t since_ns);

/* For a process that still runs. Opens again, through its own mounts, each file that we hold
 * through a process that has ended. Returns whether it may have unloaded the last library that we
 * hold on some mount; a snapshot of its mappings then lets that go. */
bool file_opener_review_mounts(struct file_opener *opener, const struct address_space *space,
                               struct file_origin origin);

/* Tells whether an open file still holds the bytes that it once did.
 *
 * Times alone cannot. A write may leave them as they were, within one tick of the clock or in an
 * image whose times are fixed, and chmod, touch and rename move them without a write. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

/* A file that was written this recently may well be written again. */
#define YOUNG_FILE_NS (600 * NS_PER_SECOND)

struct file_stamp {
    uint64_t device;
    uint64_t size;
    uint64_t modified_ns;
    uint64_t changed_ns;
    uint64_t digest;     /* of the first page, and of the file's end */
    uint32_t tail_bytes; /* how much of its end */
    bool is_elf;
    bool is_identified; /* another build cannot have this digest */
    bool is_deleted;
    bool is_remote;      /* a server may stand behind it; set by whoever knows */
    bool may_miss_write; /* taken so soon after a change that the next may leave the same times */
};

/* Each of these returns false where the file cannot be read. */
bool file_stamp_take(int fd, struct file_stamp *out);

/* Whether nothing has happened to the file, but perhaps its deletion. */
bool file_stamp_is_current(const struct file_stamp *stamp, int fd);

/* The next two read no contents. This one replaces only the size and times. */
bool file_stamp_read_times(int fd, struct file_stamp *out);

/* Whether the times show no change but a deletion. They prove nothing with `may_miss_write`. */
bool file_stamp_has_same_times(const struct file_stamp *old, const struct file_stamp *now);

bool file_stamp_has_same_digest(const struct file_stamp *stamp, int fd);

/* Returns whether the bytes are the same. Either way, `stamp` then has the file's present times. */
bool file_stamp_renew(struct file_stamp *stamp, int fd);

/* How much later than its time says a file may have been written. */
uint64_t file_time_slack_ns(uint64_t file_time_ns);

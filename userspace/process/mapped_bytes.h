/* Decides whether the file that we opened for a mapping holds the bytes that a sample ran.
 *
 * We open a file some time after it was mapped. By then the mapping may be gone, and the file be
 * written over, or its image have given way to another. What we read is known to have been there
 * from some time on. If that is before the mapping was made, all is well. If not, the file is the
 * mapping's only once the mapping is known to have lasted until then: because we saw it in /proc
 * after reading, or because a sample fell in it. Earlier samples get a stand-in without contents.
 *
 * All times are the kernel's monotonic clock. */
#pragma once

#include "process/address_space.h"

struct bytes_clock {
    int64_t offset_ns;  /* the kernel's clock less ours */
    uint64_t swept_ns;  /* no sample is older */
    uint64_t synced_ns; /* events up to here have been applied, and no sample is newer */
};

/* When the mapping was made, or 0 where that is not known. */
uint64_t mapped_bytes_unix_ns(const struct mapping *mapping, const struct bytes_clock *clock);

/* Takes `file` for the mapping, which keeps none where it is memory that a JIT compiler fills.
 * `opened` is NULL where we held the file already. */
void mapped_bytes_set_file(struct mapping *mapping, struct object_file *file,
                           const struct opened_file *opened, struct object_files *files,
                           const struct file_origin *origin, const struct bytes_clock *clock);

/* The range's mapping, or its stand-in where a sample at `time_ns` may have run other bytes. */
struct mapping *mapped_bytes_at(const struct mapped_range *range, struct object_files *files,
                                uint64_t time_ns, const struct bytes_clock *clock);

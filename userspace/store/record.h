/* The checksummed records that a segment file is made of. See docs/store.md.
 *
 * Later intervals use the names and stacks of earlier ones, so damage to one would spread. A parity
 * record, the XOR of the group of records before it, gives back any one of them. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define STORE_FORMAT_VERSION 1
#define RECORD_HEADER_BYTES 40

enum record_kind {
    RECORD_INTERVAL = 1,
    RECORD_PARITY = 2,
};

struct record {
    enum record_kind kind;
    uint32_t group_offset; /* of a parity record: where its group starts in the file */
    int64_t time_ns;       /* of an interval, like the next */
    int64_t duration_ns;
    struct span payload;
};

void record_append(struct bytes *out, const struct record *record);

/* XORs a whole record into `parity`, which grows to fit. */
void record_add_to_parity(struct bytes *parity, struct span record);

struct record_scan {
    VEC(struct record) intervals; /* they point into the file's bytes */
    size_t repaired;              /* records */
    size_t damaged_bytes;         /* before the last good record */
    size_t tail_bytes;            /* after it */
    unsigned newer_version;       /* or 0 */
};

/* Finds every good record, and repairs what it can in place. `out` starts zeroed, and the caller
 * frees its `intervals`. */
void record_scan(struct bytes *file, struct record_scan *out);

/* Gives the records of a perf.data file's data section one by one, in constant memory.
 *
 * `perf record -z` wraps records in others, whose contents form one zstd stream. Those come out
 * unpacked. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "base/bytes.h"

/* The types that perf adds to the kernel's. */
enum {
    PERF_FILE_FIRST_TYPE = 64,
    PERF_FILE_ATTR = 64,
    PERF_FILE_TRACING_DATA = 66,
    PERF_FILE_BUILD_ID = 67,
    PERF_FILE_FINISHED_ROUND = 68,
    PERF_FILE_AUXTRACE = 71,
    PERF_FILE_EVENT_UPDATE = 78,
    PERF_FILE_FEATURE = 80,
    PERF_FILE_COMPRESSED = 81,
    PERF_FILE_COMPRESSED_PADDED = 83,
};

struct file_record {
    struct perf_event_header header;
    struct span bytes; /* from the header on; valid until the next record */
    uint64_t offset;   /* of those bytes in the file, or 0 where they were compressed */
};

struct record_stream;

/* `fd` is borrowed. */
struct record_stream *record_stream_new(int fd, uint64_t start, uint64_t end);
void record_stream_release(struct record_stream **stream);

/* Returns false at the end, or at the first damage: records carry no mark to find the next by. */
bool record_stream_next(struct record_stream *stream, struct file_record *out);

/* Says why and where the stream ended early, or gives NULL. */
const char *record_stream_damage(const struct record_stream *stream);

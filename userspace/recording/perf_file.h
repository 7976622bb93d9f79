/* What a perf.data file says of itself: its events, its machine and its binaries' build IDs.
 *
 * A file has that in sections before and after its records. What perf writes to a pipe has it in
 * records of their own. The format is in tools/perf/Documentation/perf.data-file-format.txt of
 * Linux. */
#pragma once

#include "base/error.h"
#include "base/u64_map.h"
#include "recording/record_stream.h"

/* perf keeps the first 20 bytes of a build ID. */
#define RECORDED_ID_BYTES 20
#define RECORDED_ID_TEXT_BYTES (2 * RECORDED_ID_BYTES + 1)

struct recorded_event {
    struct perf_event_attr attr;
    char *name; /* NULL where the file does not tell it */
    uint32_t index;
};

struct listed_build_id {
    char *path;
    char id[RECORDED_ID_TEXT_BYTES];
};

struct perf_file {
    int fd; /* borrowed */
    uint64_t data_start;
    uint64_t data_end;
    bool is_pipe_mode;
    const char *flaw; /* of its sections; or NULL */

    VEC(struct recorded_event *) events;
    struct u64_map events_by_id;
    VEC(struct listed_build_id) build_ids;

    /* Each is NULL or 0 where the file does not tell it. */
    char *hostname;
    char *kernel_release;
    char *architecture;
    uint64_t unix_offset_ns; /* Unix time less the samples' clock */
};

/* Reads the sections. `out` starts zeroed, and needs closing whatever the result. */
MUST_USE struct error *perf_file_open(int fd, struct perf_file *out);
void perf_file_close(struct perf_file *file);

/* Takes in a record of one of perf's own types. */
void perf_file_absorb(struct perf_file *file, const struct file_record *record);

/* The event that wrote one of the kernel's records, or NULL. */
const struct recorded_event *perf_file_event_of(const struct perf_file *file,
                                                const struct file_record *record);

static inline bool recorded_event_has_periods(const struct recorded_event *event)
{
    return event->attr.sample_type & (PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ) || !event->attr.freq;
}

/* Its recorded name, or else one that its attributes give. Caller frees. */
char *recorded_event_name(const struct recorded_event *event);

void recorded_id_format(struct span id, char out[RECORDED_ID_TEXT_BYTES]);

/* Whether a whole build ID, in hex, is the one that perf has cut or padded to `recorded`. */
bool recorded_id_matches(const char *recorded, const char *whole);

/* Parses the records that the kernel writes for a perf event, in a ring or in a perf.data file.
 *
 * The event's attributes say which fields a record has. A `record` starts at its header and is as
 * long as that says. What is parsed points into it, and a field that it lacks is zero. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"

#define RECORD_FORMAT_LOST (1U << 4) /* PERF_FORMAT_LOST, of Linux 6.0 */

/* The `pid` or `tid` of a task that has given up its number, and is running the last of its exit.
 */
#define RECORD_REAPED_ID UINT32_MAX

/* Where and when a record was written. */
struct record_origin {
    uint64_t event_id;
    uint64_t time_ns;
    uint32_t pid;
    uint32_t tid;
    uint32_t cpu;
};

/* A PERF_RECORD_SAMPLE. Its spans need not be aligned. */
struct sample_record {
    struct record_origin origin;
    uint16_t cpu_mode; /* PERF_RECORD_MISC_USER and so on */
    bool has_callchain;
    uint64_t ip;
    uint64_t period;       /* the attributes' own, where that is fixed and the record has none */
    struct span counters;  /* for sample_record_counter */
    struct span callchain; /* 64-bit addresses and PERF_CONTEXT_ marks */
    uint64_t register_abi; /* PERF_SAMPLE_REGS_ABI_NONE where the task has no user registers */
    uint64_t register_mask;
    struct span registers; /* a word for each bit of the mask */
    struct span stack;     /* from the user stack pointer up, as far as it could be read */
    uint64_t cgroup_id;
};

/* One of the counts that PERF_SAMPLE_READ adds to a sample. */
struct sample_counter {
    uint64_t value;
    uint64_t event_id;
};

/* Returns false where the record is too short for its fields. */
bool sample_record_parse(const struct perf_event_attr *attr, struct span record,
                         struct sample_record *out);

/* Returns false past the last one. */
bool sample_record_counter(const struct perf_event_attr *attr, const struct sample_record *sample,
                           size_t index, struct sample_counter *out);

/* Reads the origin of a record of any type, and gives the bytes between its header and the trailer
 * that `sample_id_all` adds to all but samples. Returns false where it is too short. */
bool record_split(const struct perf_event_attr *attr, struct span record,
                  struct perf_event_header *header, struct record_origin *origin,
                  struct span *body);

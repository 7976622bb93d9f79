/* The first pass over a file's records. It finds what has to be known before the first sample is
 * played: the events that have samples, the span of their times, and the files that were mapped. */
#pragma once

#include "capture/perf/side_record.h"
#include "recording/perf_file.h"

/* A file that processes mapped. */
struct surveyed_file {
    struct inode_id inode; /* real only with `has_generation` */
    uint64_t first_mapped_ns;
    char build_id[RECORDED_ID_TEXT_BYTES]; /* from the kernel, with the mapping; or "" */
};

/* What was recorded under one path. */
struct surveyed_path {
    char listed_id[RECORDED_ID_TEXT_BYTES]; /* what perf read there when it finished; or "" */
    const struct surveyed_file *first;      /* or NULL */
    bool is_ambiguous;                      /* it stood for several files */
};

/* The kernel's image, or a module. */
struct surveyed_kernel_map {
    char *name;
    uint64_t start;
    uint64_t end;
    uint64_t symbol_address; /* of the symbol that the image's name ends in */
    char build_id[RECORDED_ID_TEXT_BYTES];
};

struct survey {
    VEC(uint64_t) sample_counts; /* by event */
    uint64_t sample_count;
    uint64_t first_ns; /* of a sample */
    uint64_t last_ns;
    uint64_t end_ns; /* of any record */
    uint64_t last_period;
    bool lacks_time;
    bool has_weights;

    uint64_t lost_count;
    uint64_t unreadable_count;
    char *damage; /* why the records end early; or NULL */

    VEC(struct surveyed_kernel_map) kernel_maps;
    struct u64_map files;
    struct u64_map paths;
    struct u64_map jit_exits;
};

/* Also gives `file` the records that describe it. `out` starts zeroed. */
void survey_take(struct perf_file *file, struct survey *out);
void survey_free(struct survey *survey);

/* As side_record_parse, with the region as the pipeline is to see it. Its name is in `name`. */
bool survey_parse_side_record(const struct recorded_event *event, const struct file_record *record,
                              struct bytes *name, struct side_record *out);

/* Each gives NULL where there is none, or there were too many to keep. */
const struct surveyed_file *survey_file(const struct survey *survey,
                                        const struct code_region *region);
const struct surveyed_path *survey_path(const struct survey *survey, const char *path);

/* When the first process that had this PID and generated code exited, or 0. */
uint64_t survey_jit_exit_ns(const struct survey *survey, uint32_t pid);

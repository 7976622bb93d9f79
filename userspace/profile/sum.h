/* Adds up profiles from several files, which need not hold quite the same. */
#pragma once

#include "base/notice.h"
#include "profile/merge.h"

/* In a sum of timelines, the file that a sample is from; of an --interval series, the first. */
#define SUM_RECORDING_LABEL "recording"

/* Set `merger`, which it then owns, and `has_several_files`; the rest starts as zero. */
struct profile_sum {
    struct profile_merger *merger;
    bool has_several_files;
    struct profile *widest, *common; /* each holds only sample types */
    bool has_given_time;             /* some file had more than a count and a period */
    bool has_several_modes;          /* `samples` counts different things in two files */
    int64_t tick_ns;                 /* of the files whose CPU time the sum has lost */
    char *mode;                      /* the first period's type that a file names */
    const char *timed, *untimed;     /* a file with a timeline, and one without */
    const char *recording;           /* that of the last timeline */
    int64_t recording_end_ns;
};

void profile_sum_free(struct profile_sum *sum);

/* Takes from `profile` the sample types that another lacks. `name` must outlive the sum. Levels
 * are added like the rest, so readings_keep_last comes first. */
MUST_USE struct error *profile_sum_add(struct profile_sum *sum, const char *name,
                                       struct profile *profile);

/* Sets `*out`, which the caller owns, and then warns of what some file had and the sum has not. */
void profile_sum_take(struct profile_sum *sum, const struct notice_sink *notices,
                      struct profile **out);

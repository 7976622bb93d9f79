/* How the values of a numeric label are spread over a profile's samples. */
#pragma once

#include "profile/profile.h"

#define HISTOGRAM_MAX_EXACT 16

struct histogram_bucket {
    int64_t low;
    int64_t high; /* inclusive */
    int64_t count;
    int64_t sum;
};

struct histogram {
    const char *label;
    const char *probe;    /* the profile's own; NULL unless it has several probes */
    const char *position; /* likewise, of the argument; NULL also for the first */
    size_t value;         /* the sample type that the counts are of */
    int64_t count;
    int64_t sum;
    int64_t unlabelled; /* the count of the other samples */
    bool has_sums;      /* only counts of things can be multiplied by the label */
    bool is_exact;      /* a bucket for each value; else ranges between powers of two */
    VEC(struct histogram_bucket) buckets; /* rising; the empty ones are left out */
};

/* A zeroed one is empty. */
struct histograms {
    VEC(struct histogram) list;
};

/* Builds one for each probe, or one in all, that has samples with a number as `label`, which is
 * borrowed. A sample type of that name holds the true sums, even where the label was rounded. */
void histograms_build(const struct profile *profile, const char *label, size_t value,
                      struct histograms *out);
void histograms_free(struct histograms *histograms);

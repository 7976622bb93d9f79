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
    size_t value; /* the sample type that the counts are of */
    int64_t count;
    int64_t sum;
    int64_t unlabelled; /* the count of the other samples */
    bool has_sums;      /* only counts of things can be multiplied by the label */
    bool is_exact;      /* a bucket for each value; else ranges between powers of two */
    VEC(struct histogram_bucket) buckets; /* rising; the empty ones are left out */
};

/* There are no buckets where no sample has a number as `label`, which is borrowed. A sample type of
 * that name holds the true sums, even where the label was rounded. */
void histogram_build(const struct profile *profile, const char *label, size_t value,
                     struct histogram *out);
void histogram_free(struct histogram *histogram);

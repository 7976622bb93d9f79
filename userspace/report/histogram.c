#include "report/histogram.h"

#include <string.h>

#include "profile/values.h"

static int64_t multiply(int64_t a, int64_t b)
{
    int64_t product;

    if (__builtin_mul_overflow(a, b, &product))
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    return product;
}

static int compare_buckets(const void *left, const void *right)
{
    const struct histogram_bucket *a = left, *b = right;

    return COMPARE(a->low, b->low);
}

static void join_equal_buckets(struct histogram *histogram)
{
    size_t kept = 0;

    VEC_FOR_EACH(bucket, &histogram->buckets) {
        struct histogram_bucket *last = kept ? &histogram->buckets.items[kept - 1] : NULL;

        if (last && last->low == bucket->low) {
            last->count = profile_value_add(last->count, bucket->count);
            last->sum = profile_value_add(last->sum, bucket->sum);
        } else {
            histogram->buckets.items[kept++] = *bucket;
        }
    }
    histogram->buckets.len = kept;
}

/* Negative ranges mirror the positive ones. */
static void widen(struct histogram_bucket *bucket)
{
    if (!bucket->low || bucket->low == INT64_MIN)
        return;

    bool is_negative = bucket->low < 0;
    uint64_t magnitude = (uint64_t)(is_negative ? -bucket->low : bucket->low);
    int64_t least = (int64_t)(1ULL << (63 - __builtin_clzll(magnitude)));
    int64_t most = least + (least - 1);

    bucket->low = is_negative ? -most : least;
    bucket->high = is_negative ? -least : most;
}

void histogram_build(const struct profile *profile, const char *label, size_t value,
                     struct histogram *out)
{
    size_t sums = 0;
    AUTO_ERROR struct error *no_sums = profile_value_index(profile, label, &sums);
    const char *unit = profile_string(profile, profile->sample_types.items[value].unit);
    bool is_rounded = false;

    *out = (struct histogram){.label = label, .value = value, .has_sums = !strcmp(unit, "count")};
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        const struct profile_label *found =
            profile_find_label(profile, profile_sample(profile, i).labels, label);
        const int64_t *values = profile_values(profile, i);

        if (!found || found->text) {
            out->unlabelled = profile_value_add(out->unlabelled, values[value]);
        } else if (values[value]) {
            int64_t product = multiply(found->number, values[value]);
            int64_t sum = no_sums || sums == value ? product : values[sums];

            is_rounded |= sum != product && product != INT64_MAX && product != INT64_MIN;
            out->count = profile_value_add(out->count, values[value]);
            out->sum = profile_value_add(out->sum, sum);
            VEC_PUSH(&out->buckets, {found->number, found->number, values[value], sum});
        }
    }
    VEC_SORT(&out->buckets, compare_buckets);
    join_equal_buckets(out);
    out->is_exact = !is_rounded && out->buckets.len <= HISTOGRAM_MAX_EXACT;
    if (out->is_exact)
        return;
    VEC_FOR_EACH(bucket, &out->buckets)
        widen(bucket);
    join_equal_buckets(out);
}

void histogram_free(struct histogram *histogram)
{
    VEC_FREE(&histogram->buckets);
}

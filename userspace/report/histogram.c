#include "report/histogram.h"

#include <string.h>

#include "profile/probes.h"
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

static uint32_t label_text(const struct profile *profile, uint32_t labels, const char *key)
{
    const struct profile_label *label = profile_find_label(profile, labels, key);

    return label ? label->text : 0;
}

/* `sums` is the index of the sample type that holds the label's true sums, or SIZE_MAX. */
static void count_sample(const struct profile *profile, uint32_t sample, size_t sums,
                         struct histogram *out)
{
    const struct profile_label *found =
        profile_find_label(profile, profile_sample(profile, sample).labels, out->label);
    const int64_t *values = profile_values(profile, sample);
    int64_t count = values[out->value];

    if (!found || found->text) {
        out->unlabelled = profile_value_add(out->unlabelled, count);
    } else if (count) {
        int64_t product = multiply(found->number, count);
        int64_t sum = sums == SIZE_MAX || sums == out->value ? product : values[sums];

        out->is_exact &= sum == product || product == INT64_MAX || product == INT64_MIN;
        out->count = profile_value_add(out->count, count);
        out->sum = profile_value_add(out->sum, sum);
        VEC_PUSH(&out->buckets, {found->number, found->number, count, sum});
    }
}

static void form_buckets(struct histogram *histogram)
{
    VEC_SORT(&histogram->buckets, compare_buckets);
    join_equal_buckets(histogram);
    histogram->is_exact &= histogram->buckets.len <= HISTOGRAM_MAX_EXACT;
    if (histogram->is_exact)
        return;
    VEC_FOR_EACH(bucket, &histogram->buckets)
        widen(bucket);
    join_equal_buckets(histogram);
}

void histograms_build(const struct profile *profile, const char *label, size_t value,
                      struct histograms *out)
{
    size_t sums = SIZE_MAX, kept = 0;
    const char *unit = profile_string(profile, profile->sample_types.items[value].unit);
    AUTO(intern_free) struct intern probes = {0};

    error_free(profile_value_index(profile, label, &sums));
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        uint32_t labels = profile_sample(profile, i).labels;
        const uint32_t key[] = {label_text(profile, labels, PROBE_LABEL),
                                label_text(profile, labels, PROBE_POSITION_LABEL)};
        uint32_t number = intern_add(&probes, key, sizeof(key));

        if (number >= out->list.len)
            VEC_PUSH(&out->list, {.label = label,
                                  .probe = key[0] ? profile_string(profile, key[0]) : NULL,
                                  .position = key[1] ? profile_string(profile, key[1]) : NULL,
                                  .value = value,
                                  .has_sums = !strcmp(unit, "count"),
                                  .is_exact = true});
        count_sample(profile, i, sums, &out->list.items[number]);
    }
    VEC_FOR_EACH(histogram, &out->list) {
        if (out->list.len == 1)
            histogram->probe = histogram->position = NULL;
        form_buckets(histogram);
        if (histogram->buckets.len)
            out->list.items[kept++] = *histogram;
    }
    out->list.len = kept;
}

void histograms_free(struct histograms *histograms)
{
    VEC_FOR_EACH(histogram, &histograms->list)
        VEC_FREE(&histogram->buckets);
    VEC_FREE(&histograms->list);
}

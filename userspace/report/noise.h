/* Whether chance or the machine's load explains a change between two profiles. docs/diff.md states
 * the method. viewer/assets/noise.js does the same for the page: change both together. */
#pragma once

#include "profile/profile.h"

/* The chance that a comparison of two like profiles shows any change at all. */
#define NOISE_LEVEL 0.01

enum side {
    SIDE_BEFORE,
    SIDE_AFTER,
    SIDE_COUNT,
};

/* Sums over the samples of a row, in the value's unit or its square. */
struct noise_tally {
    double value;
    double queued;  /* the part that threads waited for a CPU */
    double waited;  /* the part that they waited for anything else */
    double exposed; /* the part of `waited` that other threads' queued time can have filled */
    double tick_variance;
    double wait_variance;
    double kept; /* the part of a heap's level that is older than the profile, at least */
    double kept_variance;
};

enum noise_source {
    NOISE_UNKNOWN,
    NOISE_SAMPLED, /* one sample stands for many events, or for a stretch of time */
    NOISE_COUNTED, /* every event was recorded */
    NOISE_TIMED,   /* waits were measured; time on a CPU, if there is any, was sampled */
};

/* How one value of a profile came about. It borrows the profile. */
struct noise_model {
    const struct profile *profile;
    enum noise_source source;
    size_t value;
    size_t count;     /* index of the type `samples`, or SIZE_MAX */
    size_t off_cpu;   /* index of the type `off_cpu`, or SIZE_MAX */
    size_t partner;   /* of a heap type: see heap_partner */
    size_t allocated; /* of a level: index of the allocations in its unit, or SIZE_MAX */
    double heap_rate; /* 0 for any other type */
    bool is_bridged;  /* the caller sets it for the later side: see readings_are_bridged */
    bool is_probe;
    bool has_only_queued; /* which then counts as waited */
    double tick_weight;   /* what a typical sample that is no wait stands for */
    struct noise_tally whole;
    double *others_queued; /* by label set: the queued time of all other threads; or NULL */
};

struct noise_model noise_model_of(const struct profile *profile, size_t value);
void noise_model_free(struct noise_model *model);

void noise_tally_add(struct noise_tally *tally, const struct noise_model *model, uint32_t sample);

/* The queued time, in percent of the sum or of the duration, whichever is less. */
double noise_load_percent(const struct noise_model *model);

/* In points of the share; if raw, in percent of `a_sum`. */
double noise_change_percent(double a, double a_sum, double b, double b_sum, bool is_raw);

struct noise_verdict {
    double p_value;     /* two-sided; NAN where there is too little to test */
    double own_percent; /* the change that the machine's load does not explain; if raw, in
                           percent of the first sum without its queued time */
};

/* Neither model's source is NOISE_UNKNOWN. */
struct noise_verdict noise_judge(const struct noise_model models[SIDE_COUNT],
                                 const struct noise_tally whole_row[SIDE_COUNT], bool is_raw);

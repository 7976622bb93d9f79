/* What changed between two profiles, row by row, and whether chance explains it. */
#pragma once

#include "report/noise.h"
#include "report/table.h"

struct difference_request {
    const struct profile *profiles[SIDE_COUNT]; /* no value is negative */
    size_t values[SIDE_COUNT];                  /* indexes of one sample type */
    const struct table_keys *keys;
    bool is_raw;
};

struct change {
    int64_t values[SIDE_COUNT];
    int64_t partners[SIDE_COUNT]; /* the objects of a heap's bytes, or the bytes of its objects */
    double percent; /* the change of the share, in points; if raw, of the value, in percent of the
                       first profile's sum */
    double own_percent; /* as in `struct noise_verdict` */
    double p_value;     /* NAN where it was not tested */
    bool is_noise;      /* false wherever the difference has no `is_tested` */
};

struct difference_row {
    const char *const *cells;
    struct change self;
    struct change total;
};

/* A zeroed one is empty. */
struct difference {
    VEC(struct difference_row) rows;
    struct change sum; /* of the whole profiles; always raw */
    bool is_tested;    /* both profiles tell how their values came about */
    bool has_partners;
    bool has_waits;       /* the values are measured times, of which load may explain a part */
    bool has_common_leaf; /* stacks end in the scheduler or in a probe, so self tells little */
    double load_percent;  /* noise_load_percent() of the busier side */
    int64_t queued[SIDE_COUNT]; /* the part of each sum that is waits for a CPU */
    struct table tables[SIDE_COUNT];
};

#define AUTO_DIFFERENCE AUTO(difference_free)

void difference_build(const struct difference_request *request, struct difference *out);

/* By self or total, changes beyond noise come first, and among equals the largest. */
void difference_sort(struct difference *difference, enum table_order order);

/* Total for TABLE_BY_TOTAL, else self. */
const struct change *difference_measure(const struct difference_row *row, enum table_order order);

/* Whether it grew by more than `percent`, beyond noise and what the machine's load explains. */
bool change_exceeds(const struct change *change, double percent);

void difference_free(struct difference *difference);

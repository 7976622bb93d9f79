/* What the values and the further labels of a recording's samples mean. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/sample.h"

#define MAX_MEASURES (MAX_SAMPLED_EVENTS + 1)

/* A sample type. Its texts last as long as the capture's config. */
struct measure {
    const char *type;
    const char *unit;
    uint32_t sources; /* a bit for each enum sample_source that adds to it */
    bool is_weight;   /* otherwise it counts the samples */
};

/* The label that a sample's `detail` becomes. */
struct detail_label {
    const char *key;          /* NULL where there is none */
    const char *const *texts; /* by detail; NULL in a numeric label */
    uint64_t text_count;
    const char *const *frames; /* optional, by detail: the name of a frame on top, or NULL */
};

struct measures {
    struct measure items[MAX_MEASURES];
    size_t len;
    size_t default_index; /* it gives the period's type too */
    int64_t period;
    bool first_is_objects; /* the first one adds up the samples' `objects` */
    int64_t heap_rate;     /* 0 unless the last four are the heap's */
    struct detail_label details[SOURCE_COUNT];
};

static inline void measures_add(struct measures *measures, struct measure measure)
{
    measures->items[measures->len++] = measure;
}

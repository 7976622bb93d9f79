/* Places merged stacks as the frames of a flame graph. Siblings are in the order of their names.
 *
 * In a comparison, widths are the profile's. The stacks that lead to a frame which only the base
 * has would have no width, so they stand under a second root, as wide as they were in the base. */
#pragma once

#include "report/flame_stacks.h"

#define FLAME_MAX_DEPTH 1024

struct flame_frame {
    const char *name; /* lasts as long as the stacks */
    double start;     /* from the left edge, in the unit of the values */
    double width;
    int64_t value;
    double base_value; /* scaled */
    uint32_t depth;    /* a root's is 0 */
    uint8_t kind;
    bool has_vanished; /* it is, or is under, the second root */
};

struct flame_layout {
    VEC(struct flame_frame) frames; /* each one before its children */
    double width;                   /* of both roots */
    int64_t total;
    double base_total;
    double vanished;
    uint32_t row_count;
    bool omits_narrow_frames;
    bool omits_deep_frames;
    size_t negative_count; /* of stacks, which cannot be drawn */
};

#define AUTO_FLAME_LAYOUT AUTO_VEC

/* Leaves out frames that take less than `min_share` of the width. Reorders `stacks`, and zeroes
 * their negative values. */
void flame_lay_out(struct flame_stacks *stacks, double min_share, struct flame_layout *out);

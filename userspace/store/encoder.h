/* Packs the intervals of one segment, each with only what the earlier ones did not hold. */
#pragma once

#include "profile/profile.h"
#include "store/columns.h"

/* A zeroed one starts a segment. */
struct encoder {
    struct intern tables[TABLE_COUNT];
};

/* Replaces what `payload` holds. After a failure the segment can take no more intervals. */
MUST_USE struct error *encoder_pack(struct encoder *encoder, const struct profile *profile,
                                    struct bytes *payload);

size_t encoder_memory_bytes(const struct encoder *encoder);

/* Leaves it zeroed. */
void encoder_free(struct encoder *encoder);

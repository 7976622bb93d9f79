/* Which body of generated code lay at an address at a time. Bodies may overlap in any way. Their
 * names stay in the runtime's file, so a body costs 44 bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct code_body {
    uint64_t start;
    uint64_t born_ns;    /* at the earliest */
    uint64_t born_by_ns; /* at the latest */
    uint32_t len;        /* not 0 */
    uint32_t record;     /* where the file describes it */
    union {
        uint32_t lines_record; /* in a jitdump: likewise, or 0 */
        uint32_t name_digest;  /* in a perf map */
    };
    uint32_t next; /* private */
};

/* A zeroed one is empty. */
struct code_index {
    VEC(struct code_body) bodies; /* oldest first */
    uint32_t *buckets;            /* the number of a body plus one */
    size_t bucket_count;
    uint64_t size_classes; /* a bit for each that is in use */
};

void code_index_add(struct code_index *index, struct code_body body);

/* The last body added of those born by `time_ns`; failing that the first born later; or NULL.
 * Valid until the index changes. */
const struct code_body *code_index_find(const struct code_index *index, uint64_t address,
                                        uint64_t time_ns);

/* Gives the body that held `address` before `body` did, or NULL. Returns false where it is buried
 * too deep to tell. */
bool code_index_find_before(const struct code_index *index, uint64_t address,
                            const struct code_body *body, const struct code_body **out);

void code_index_drop_older_half(struct code_index *index);
void code_index_free(struct code_index *index);

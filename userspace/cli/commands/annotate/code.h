/* Finds the binary of an annotated function, and lists the instructions that hold its code. */
#pragma once

#include "report/annotation.h"
#include "symbolize/symbolizer.h"

struct code_config {
    struct symbolizer_config symbolizer;
    const char *binary; /* or NULL, to search for it */
};

struct code_row {
    uint64_t address;
    uint64_t file_offset;
    size_t len;
    char *text;
    uint64_t function_address; /* of the symbol that holds it */
    uint64_t target;           /* of a direct call or jump; or 0 */
    uint32_t location;         /* in `names` */
    uint32_t target_location;  /* likewise, where `target` is outside the symbol; else UINT32_MAX */
};

/* A zeroed one is empty. */
struct code_listing {
    char *path;
    struct profile *names;
    VEC(struct code_row) rows; /* by function, the hottest first, then by address */
    struct error *absence;     /* why there are no rows */
};

/* The error is a refusal: the binary is of another build, or `config` names an unusable one. Other
 * trouble only sets `absence`. */
MUST_USE struct error *code_listing_read(const struct profile *profile,
                                         const struct annotation *annotation,
                                         const struct code_config *config,
                                         struct code_listing *out);
void code_listing_free(struct code_listing *listing);

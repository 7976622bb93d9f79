/* Reads a source map (ECMA-426) into its segments, each of which says where in the original
 * sources the code at one position of the script came from. */
#pragma once

#include "base/error.h"
#include "base/intern.h"
#include "symbolize/source_map/script_text.h"

#define SEGMENT_NONE UINT32_MAX

struct segment {
    uint32_t position;
    uint32_t file;   /* in `texts`; or SEGMENT_NONE, for code that has no source */
    uint32_t line;   /* from 0 */
    uint32_t column; /* from 0 */
    uint32_t name;   /* in `texts`, or SEGMENT_NONE */
};

struct segments {
    VEC(struct segment) list; /* by position */
    struct intern texts;      /* each with its NUL */
};

/* Fails unless the map fits the script. Sources are resolved against the file `base`. `json` may be
 * changed and freed. No error quotes the map. */
struct error *segments_read(struct bytes *json, const struct script_text *script, const char *base,
                            struct segments *out);

void segments_free(struct segments *segments);

/* Finds out whether a script names a source map, from the end of its source. */
#pragma once

#include "runtime/v8/heap.h"

#define V8_KEPT_VERDICTS 256

struct v8_scripts {
    struct v8_verdict {
        uint64_t key;                    /* of a Script and its ID */
        struct v8_mapped_script *mapped; /* NULL where it has no map */
    } verdicts[V8_KEPT_VERDICTS];
};

/* `url` is the script's name. Leaves the key of `out` at 0 where it has no map. Returns false where
 * the source could not be read now, but may be later. */
bool v8_scripts_find(struct v8_scripts *scripts, const struct v8_heap *heap, uint64_t script,
                     const char *url, struct runtime_script *out);
void v8_scripts_free(struct v8_scripts *scripts);

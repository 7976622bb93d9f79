/* Turns positions in a script into lines. V8 computes the ends of lines only on demand, so they are
 * counted in the source, once: what is kept is a mark for every few thousand characters. */
#pragma once

#include "runtime/v8/heap.h"

#define V8_KEPT_SCRIPTS 64

/* Both count from 1, and are 0 where they are not known. */
struct v8_place {
    uint32_t line;
    uint32_t column;
};

struct v8_lines {
    struct v8_script_marks {
        uint64_t script;
        uint64_t id;
        uint32_t length;
        uint32_t count;
        struct v8_mark *marks;
    } scripts[V8_KEPT_SCRIPTS];
};

/* Returns false where the source could not be read, as while it is being moved. */
bool v8_lines_find(struct v8_lines *lines, const struct v8_heap *heap, uint64_t script,
                   int32_t position, struct v8_place *out);
void v8_lines_free(struct v8_lines *lines);

/* A stack as the names that a reader sees, with inlined functions as frames of their own. */
#pragma once

#include "profile/profile.h"

struct frame_names {
    uint32_t *items; /* strings, leaf first; 0 for a frame that has no name */
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Replaces what `out` holds. An empty stack gives one frame with no name, so it still counts. */
void frames_of_stack(const struct profile *profile, uint32_t stack, struct frame_names *out);

/* Whether it is code that has no name, or only a stand-in such as `libz.so.1+0x3a40` or [anon]. */
bool frames_is_unnamed(const struct profile *profile, uint32_t location);

/* The kind of the code at `address` in the mapping called `path`, for formats that hold no kinds.
 */
enum frame_kind frames_kind_at(const char *path, uint64_t address);

/* Gives FRAME_NAME_UNKNOWN for 0. */
const char *frames_text(const struct profile *profile, uint32_t name);

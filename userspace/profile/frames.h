/* A stack as the names that a reader sees, with inlined functions as frames of their own. */
#pragma once

#include "profile/profile.h"

/* Saved profiles hold these numbers, as the file offset of a mapping from address 0 to 1. */
enum frame_runtime {
    FRAME_RUNTIME_NONE,
    FRAME_RUNTIME_CPYTHON,
    FRAME_RUNTIME_PHP,
    FRAME_RUNTIME_V8,
    FRAME_RUNTIME_JVM,
    FRAME_RUNTIME_RUBY,
    FRAME_RUNTIME_PERL,
    FRAME_RUNTIME_DOTNET,
    FRAME_RUNTIME_BEAM,
    FRAME_RUNTIME_LUAJIT,
    FRAME_RUNTIME_END,
};

struct frame_names {
    uint32_t *items; /* strings, leaf first; 0 for a frame that has no name */
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Replaces what `out` holds. An empty stack gives one frame with no name, so it still counts. */
void frames_of_stack(const struct profile *profile, uint32_t stack, struct frame_names *out);

/* Fills an empty `out` with the name of each function that some location has. */
void frames_of_profile(const struct profile *profile, struct frame_names *out);

/* Whether it is code that has no name, or only a stand-in such as `libz.so.1+0x3a40` or [anon]. */
bool frames_is_unnamed(const struct profile *profile, uint32_t location);

/* The kind of the code at `address` in the mapping called `path`, for formats that hold no kinds.
 */
enum frame_kind frames_kind_at(const char *path, uint64_t address);

/* The language runtime whose walker gave this frame. */
enum frame_runtime frames_runtime(const struct profile *profile,
                                  const struct profile_location *location);

/* Gives FRAME_NAME_UNKNOWN for 0. */
const char *frames_text(const struct profile *profile, uint32_t name);

/* The frames of one address, as the worker sends them and as the cache keeps them: a count, then
 * each frame, the most deeply inlined first. No frames means no symbol. */
#pragma once

#include "base/cursor.h"
#include "profile/profile.h"

#define NAMED_FRAMES_MAX 255

struct named_frame {
    const char *name;
    const char *system_name;
    const char *filename;
    uint32_t line;
    uint32_t column;
    uint32_t discriminator;
    uint32_t start_line;
};

/* Leaves out an inlined call that has no name, and all where the outermost has none. */
void named_frames_put(struct bytes *out, const struct named_frame *frames, uint8_t count);

/* One frame for `symbol`, demangled, with `suffix` after both names; none where it is "". */
void named_frames_put_symbol(struct bytes *out, const char *symbol, const char *suffix);

/* Steps over one list, and returns its bytes. Fails the cursor where it is malformed. */
struct span named_frames_take(struct cursor *cursor);

/* Names `location`, and sets its mapping's has_ flags. With no frames, which an empty span also
 * means, the name is `libz.so.1+0x3a40`, from `path` and `address`. */
void named_frames_apply(struct span frames, const char *path, uint64_t address,
                        struct profile *profile, uint32_t location);

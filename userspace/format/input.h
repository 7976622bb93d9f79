/* Reads a profile in any readable format, told by its content: plain, gzipped or zstd. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

#define INPUT_STDIN "-"

/* An error is one line that names the file, the place and the cause. A profile that was read has a
 * sample type and passes profile_check, but may have no samples. */
MUST_USE struct error *input_read(const char *path, struct profile **out);

/* The same for bytes in memory, which it may replace by their unpacked form. */
MUST_USE struct error *input_decode(struct bytes *content, struct profile **out);

/* What messages call `path`. */
const char *input_name(const char *path);

/* Reads a profile in any readable format, told by its content: plain, gzipped or zstd. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

/* It may replace `content` by its unpacked form. An error is one line that names the place and the
 * cause. A profile that was read has a sample type and passes profile_check, but may have no
 * samples. */
MUST_USE struct error *input_decode(struct bytes *content, struct profile **out);

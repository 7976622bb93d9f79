/* Undoes gzip and zstd, and refuses decompression bombs. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define UNPACK_MAX_BYTES (1024 * MIB)

/* Past UNPACK_ANY_RATIO_BYTES, data may be at most UNPACK_MAX_RATIO times its packed size. */
#define UNPACK_ANY_RATIO_BYTES (64 * MIB)
#define UNPACK_MAX_RATIO 200

/* Replaces compressed `content` by what it holds, and leaves any other alone. */
MUST_USE struct error *unpack_in_place(struct bytes *content);

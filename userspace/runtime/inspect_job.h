/* The worker's job of looking for a runtime in a file.
 *
 * Request: the file, and 32 bits, one for each runtime_id that is not looked for.
 * Reply:   a struct inspection. */
#pragma once

#include "runtime/runtime.h"

#define INSPECTION_MAX_SEGMENTS 8

struct code_segment {
    uint64_t file_offset;
    uint64_t size_bytes;
    uint64_t address;
};

struct inspection {
    uint32_t runtime; /* an enum runtime_id */
    struct runtime_file file;
    char refusal[256]; /* why a runtime that is present is not supported, or "" */
    struct code_segment segments[INSPECTION_MAX_SEGMENTS];
};

MUST_USE struct error *inspect_job(const int *fds, struct span input, struct bytes *reply);

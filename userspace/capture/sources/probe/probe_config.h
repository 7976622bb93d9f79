/* A probe whose function has been looked up. Whoever fills it in owns all that it refers to, and
 * keeps it for as long as the capture lasts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PROBE_MAX_OFFSETS 64
#define PROBE_MAX_ARGUMENT 16

struct probe_config {
    const char *text;          /* FILE:SYMBOL as the user gave it, or NULL for no probe */
    const char *kernel_symbol; /* NULL for a function in a file */

    int file_fd;                         /* O_PATH will do */
    uint64_t offsets[PROBE_MAX_OFFSETS]; /* in the file, of each copy's first instruction */
    size_t offset_count;
    bool has_go_abi; /* the function takes its arguments in Go's registers */

    uint32_t argument; /* from 1; 0 for none */
};

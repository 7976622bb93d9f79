/* The parent's reading of a reply of code_job. */
#pragma once

#include <stdbool.h>

#include "symbolize/code/code_job.h"

/* It is not empty, and neither its offsets nor its addresses wrap. */
struct function_code {
    uint64_t file_offset;
    uint64_t address;
    struct span bytes;
};

struct code_reply {
    const char *build_id;
    uint32_t machine;
    struct function_code functions[CODE_MAX_FUNCTIONS];
    size_t function_count;
};

/* `out` then points into `reply`. False for a malformed one. */
bool code_reply_parse(struct span reply, struct code_reply *out);

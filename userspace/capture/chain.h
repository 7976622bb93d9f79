/* The frames of a stack, borrowed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "abi/runtime.h"
#include "abi/sample.h"

/* Callers, innermost first. */
struct chain {
    const uint64_t *frames;
    size_t len;
};

/* A language runtime's frames, innermost first. */
struct runtime_chain {
    const struct runtime_frame *frames;
    size_t len;
};

/* Tries again for a while to name frames that were gone at the first look. A server that compiles
 * each request anew puts the same function at the same address when the request comes again. */
#pragma once

#include "abi/runtime.h"

struct event_base;
struct second_looks;

/* Returns whether the frame needs no further look. */
typedef bool second_look(void *context, uint32_t pid, uint64_t image,
                         const struct runtime_frame *frame);

struct second_looks *second_looks_new(struct event_base *loop, second_look *look, void *context);
void second_looks_free(struct second_looks *looks);

/* Does nothing while too many wait. */
void second_looks_add(struct second_looks *looks, uint32_t pid, uint64_t image,
                      const struct runtime_frame *frame);

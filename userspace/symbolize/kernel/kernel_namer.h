/* Names kernel locations. It has a worker of its own, since the kernel is slow to list its symbols
 * and files need not wait for that. */
#pragma once

#include "symbolize/symbolizer.h"

struct kernel_namer;

/* `config` is borrowed, and has both of its paths. */
struct kernel_namer *kernel_namer_new(struct event_base *loop,
                                      const struct symbolizer_config *config);
void kernel_namer_free(struct kernel_namer *namer);

/* Names each of `locations`, which is copied. `done` runs once, from the loop and never from inside
 * this call; `profile` must live until then. */
void kernel_namer_name(struct kernel_namer *namer, struct profile *profile,
                       const uint32_t *locations, size_t count, void (*done)(void *context),
                       void *context);

/* The feed that probes allocators: for a process that runs already, and in a command for those that
 * our preloaded sampler cannot reach. */
#pragma once

#include "capture/sources/heap/heap_feed.h"

extern const struct heap_feed_ops alloc_probes_feed;

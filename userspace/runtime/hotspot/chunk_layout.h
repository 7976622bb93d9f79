/* Learns how a JVM keeps the frames of virtual threads in its heap. */
#pragma once

#include "runtime/hotspot/vm.h"

/* All zeros where the JVM has no virtual threads, or where anything is not as expected. */
struct hotspot_chunks chunks_describe(const struct vm_view *view);

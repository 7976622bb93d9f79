/* Learns where a HotSpot process keeps its code. */
#pragma once

#include "runtime/runtime.h"

/* The state is a struct vm. */
struct error *hotspot_attach(const struct runtime_target *target, struct runtime_attachment *out);

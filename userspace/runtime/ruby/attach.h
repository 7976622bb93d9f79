/* Learns how to walk one process's Ruby, and checks its release's offsets against it. */
#pragma once

#include "runtime/ruby/layout.h"
#include "runtime/ruby/objects.h"

/* Both outputs are zeroed. They mean nothing where `*is_early` becomes true. */
MUST_USE struct error *ruby_attach(const struct runtime_target *target, struct ruby_layout *layout,
                                   struct ruby_objects *objects, bool *is_early);

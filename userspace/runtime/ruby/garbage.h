/* Tells whether an object is dead but not yet freed.
 *
 * The collector sweeps a page at a time, while the program runs. Until its page's turn a dead
 * object looks as it did, though the slots that it points to may already hold other objects. */
#pragma once

#include "runtime/ruby/build.h"

/* False for an object in no page of the default collector. Only that one sweeps lazily. */
bool ruby_is_garbage(const struct ruby_release *release, struct target_memory *memory,
                     uint64_t object);

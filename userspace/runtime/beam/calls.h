/* Turns what the sampler found on an Erlang stack into calls, and gives them their place. */
#pragma once

#include "base/u64_map.h"
#include "runtime/beam/build.h"
#include "runtime/beam/modules.h"

/* What the code says of each BEAM_FRAME_SLOTS. A zeroed one is empty. When the newer half is full,
 * the older one is dropped. */
struct beam_calls {
    struct u64_map newer;
    struct u64_map older;
};

/* For a BEAM_FRAME_SLOTS, while its function is still loaded. */
void beam_calls_learn(struct beam_calls *calls, struct beam_modules *modules,
                      struct target_memory *memory, const struct runtime_frame *frame);

void beam_calls_place(const struct beam_calls *calls, const struct runtime_target *target,
                      struct runtime_stack *stack);

void beam_calls_free(struct beam_calls *calls);

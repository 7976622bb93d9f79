/* The walker, as it is compiled for userspace. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/memory.h"

extern const struct replay_walker dotnet_walker;

/* For `own_sites` of one process's layout. Caller frees. */
void *dotnet_cache_new(void);

/* Whether a collectible method is still the one that a frame ran. */
bool dotnet_has_fingerprint(const struct dotnet_layout *layout, struct target_memory *memory,
                            uint64_t method, uint32_t fingerprint);

/* From a function of a ReadyToRun image to its method. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/memory.h"

/* Reads what the runtime knows of a section's image, and checks that it is about that. */
bool precompiled_read_info(const struct dotnet_offsets *offsets, struct target_memory *memory,
                           const struct dotnet_section *section, struct dotnet_image_info *out);

/* Returns the MethodDesc, or 0. */
uint64_t precompiled_method(const struct dotnet_offsets *offsets, struct target_memory *memory,
                            uint64_t section, uint64_t function_index);

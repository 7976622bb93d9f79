/* Names the frames of one .NET process. */
#pragma once

#include "runtime/dotnet/assemblies.h"
#include "runtime/runtime.h"

struct dotnet_process {
    uint32_t major;
    struct dotnet_layout layout;
    struct assemblies assemblies;
};

/* `state` is a struct dotnet_process. */
bool dotnet_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);

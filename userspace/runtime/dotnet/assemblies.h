/* What is kept of one process's assemblies: where their metadata and their files are. */
#pragma once

#include "base/u64_map.h"
#include "runtime/dotnet/image.h"

struct assembly {
    struct pe_image image;
    uint64_t image_object; /* the runtime's PEImage */
    uint64_t base;
    uint32_t stamp;
    char *path; /* NULL until it is needed */
};

/* A zeroed one is empty. */
struct assemblies {
    struct u64_map by_module;
};

/* Returns NULL where the module has no readable image. Valid until the next call. */
struct assembly *assemblies_get(struct assemblies *assemblies, const struct dotnet_offsets *offsets,
                                struct target_memory *memory, struct reader *reader,
                                uint64_t module);

/* Leaves it empty. */
void assemblies_free(struct assemblies *assemblies);

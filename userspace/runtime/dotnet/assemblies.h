/* What is kept of one process's assemblies: where their metadata is, and whether they have a PDB.
 */
#pragma once

#include "base/u64_map.h"
#include "runtime/dotnet/image.h"
#include "runtime/dotnet/pdb_file.h"

enum pdb_place {
    PDB_UNSOUGHT,
    PDB_NOWHERE,
    PDB_IN_FILE,
    PDB_EMBEDDED,
};

struct assembly {
    struct pe_image image;
    uint64_t image_object; /* the runtime's PEImage */
    uint64_t base;
    uint32_t stamp;
    enum pdb_place pdb_place;
    struct pdb_version permitted_pdb;
    uint32_t late_periods; /* in a row, in which that file was slow */
    uint64_t late_ns;      /* when the last began */
    struct bytes embedded_pdb;
};

/* A zeroed one is empty. */
struct assemblies {
    struct u64_map by_module;
    size_t embedded_bytes;
    size_t *kept_bytes;    /* as in struct target_memory, once there is an embedded PDB */
    size_t inflated_bytes; /* in and out, ever */
};

/* Returns NULL where the module has no readable image. Valid until the next call. */
struct assembly *assemblies_get(struct assemblies *assemblies, const struct dotnet_offsets *offsets,
                                struct target_memory *memory, struct reader *reader,
                                uint64_t module);

/* Leaves it empty. */
void assemblies_free(struct assemblies *assemblies);

/* An assembly's PE image, as it lies in its process's memory. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/dotnet/metadata.h"
#include "runtime/runtime.h"

struct pe_image {
    struct metadata metadata;
    uint64_t pdb_guid; /* where the start of `pdb_id` is; 0 without a portable PDB */
    uint8_t pdb_id[PDB_ID_BYTES];
    struct metadata_stream embedded_pdb; /* of 0 bytes for none */
};

/* Differs between any two builds, or nearly. */
uint32_t pe_image_stamp(struct reader *memory, uint64_t base);

bool pe_image_open(struct reader *memory, const struct dotnet_image_layout *layout,
                   struct pe_image *out);

/* An assembly's PE image, as it lies in its process's memory. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/dotnet/metadata.h"

#define PDB_ID_BYTES 20

struct pe_image {
    struct metadata metadata;
    bool has_pdb_id; /* it was built with a portable PDB */
    uint8_t pdb_id[PDB_ID_BYTES];
    struct metadata_stream embedded_pdb; /* of 0 bytes for none */
};

/* Differs between any two builds, or nearly. */
uint32_t pe_image_stamp(struct reader *memory, uint64_t base);

bool pe_image_open(struct reader *memory, const struct dotnet_image_layout *layout,
                   struct pe_image *out);

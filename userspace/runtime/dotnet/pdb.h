/* Files and lines from a portable PDB. */
#pragma once

#include "runtime/dotnet/image.h"
#include "runtime/runtime.h"

/* Returns whether `pdb` reads the PDB that has this id. */
bool pdb_open(struct reader *pdb, const uint8_t id[PDB_ID_BYTES], struct metadata *out);

/* Sets a method's file and first line, and the line of an IL offset, as far as they are known. */
void pdb_find_line(struct metadata_view pdb, uint32_t method, uint32_t il_offset,
                   struct runtime_line *out);

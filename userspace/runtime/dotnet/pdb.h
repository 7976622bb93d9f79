/* The worker's job that turns a portable PDB into a source table. */
#pragma once

#include "base/bytes.h"
#include "runtime/runtime.h"

struct pdb_request {
    uint8_t id[PDB_ID_BYTES]; /* that the PDB has to have */
    uint32_t is_embedded;
};

/* Its files are a copy from the process's memory, and the PDB. The copy is the embedded PDB, or
 * else the GUID that starts the id. The reply is empty where the copy is not that GUID. */
struct error *pdb_job(const int *fds, struct span input, struct bytes *reply);

/* The same from memory, for a PDB that is not packed. */
struct error *pdb_tabulate(struct bytes *pdb, const uint8_t id[PDB_ID_BYTES], struct bytes *table);

/* Finds an assembly's portable PDB: inside it, or beside its file in the process's root. Either
 * counts only if it has the id that the assembly states. */
#pragma once

#include <limits.h>

#include "runtime/dotnet/assemblies.h"

struct pdb_request {
    uint64_t offset;
    uint32_t pid;
    char path[PATH_MAX];
};

struct open_pdb {
    struct reader reader;
    struct metadata metadata;

    /* Private. */
    struct target_memory *memory;
    struct assembly *assembly;
    struct pdb_request request;
};

/* `out` is for one operation. A file that is slow to read sets `was_late`, but not for ever. */
bool pdb_search(struct assemblies *assemblies, struct assembly *assembly,
                struct target_memory *memory, struct open_pdb *out);

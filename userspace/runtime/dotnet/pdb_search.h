/* Finds an assembly's portable PDB: inside it, or beside its file in the process's root. Either
 * counts only if it has the id that the assembly states. */
#pragma once

#include <limits.h>

#include "runtime/dotnet/assemblies.h"

struct open_pdb {
    struct reader reader;
    struct metadata metadata;

    /* Private. */
    struct target_memory *memory;
    struct assembly *assembly;
    size_t file_blocks;
    char path[PATH_MAX];
};

/* `out` is for one operation. A file that is slow to read sets `was_late`, but not for ever. */
bool pdb_search(struct assemblies *assemblies, struct assembly *assembly,
                struct target_memory *memory, struct open_pdb *out);

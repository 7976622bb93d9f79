/* Says where an assembly's portable PDB may be: inside it, or beside its file in the process's
 * root. Only the worker reads it. */
#pragma once

#include "runtime/dotnet/assemblies.h"
#include "runtime/runtime.h"

/* Returns false where the assembly can have none. */
bool pdb_search(struct assembly *assembly, struct target_memory *memory,
                struct runtime_script *out);

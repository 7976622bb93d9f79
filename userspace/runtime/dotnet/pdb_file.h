/* Reads a file that a process names, inside its root, and only if the process itself could. */
#pragma once

#include "runtime/dotnet/reader.h"

/* One file, with its contents and its permissions as they were at one time. */
struct pdb_version {
    uint64_t device;
    uint64_t inode;
    uint64_t changed_ns;
};

enum pdb_read {
    PDB_READ_DONE,
    PDB_READ_FAILED,
    PDB_READ_LATE,
};

/* Reads one block, through a helper. `permitted` starts zeroed, and remembers what the process was
 * found able to read. */
enum pdb_read pdb_file_read(const struct target_memory *memory, const char *path,
                            struct pdb_version *permitted, uint64_t place,
                            uint8_t out[READER_BLOCK_BYTES]);

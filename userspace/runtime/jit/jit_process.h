/* The files that name one process's generated code: its perf map, its jitdumps, and those of the
 * parent that it was forked from. They and the process's /tmp are held open, so they can be read
 * after it and its container have gone. That pins their mounts: free this soon after. */
#pragma once

#include "process/process_table.h"
#include "runtime/jit/code_file.h"

struct jit_process;

/* Valid until the next poll. */
struct jit_match {
    const struct code_file *file; /* NULL where nothing names the address */
    const struct code_body *body;
    uint64_t version;  /* differs for each body, and is 0 for none */
    bool is_final;     /* the file was written to after the times asked for */
    bool is_ambiguous; /* other code may have lain there at one of those times */
};

/* Times are the kernel's monotonic clock. */
struct jit_process *jit_process_new(struct code_files *shared, const struct process *process,
                                    uint64_t now_ns);
void jit_process_free(struct jit_process *jit);

/* Whether a runtime has mapped this only to announce its jitdump, or may have. */
bool jit_process_is_marker(const struct mapping *mapping);

/* Opens the jitdump that `mapping` announces, if it does. */
void jit_process_note_region(struct jit_process *jit, const struct process *process,
                             const struct mapping *mapping);

/* Reads a slice of each file. Returns whether there was anything new. */
bool jit_process_poll(struct jit_process *jit, uint64_t now_ns);
bool jit_process_is_behind(const struct jit_process *jit);

/* Whether a file is open; with `lacks_times`, one that does not say when its code was made. */
bool jit_process_has_file(const struct jit_process *jit, bool lacks_times);

/* What lay at `address` from `first_ns` to `last_ns`. */
struct jit_match jit_process_find(const struct jit_process *jit, uint64_t address,
                                  uint64_t first_ns, uint64_t last_ns);

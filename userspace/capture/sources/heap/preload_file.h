/* The heap sampler that processes preload (preload/), as a file. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct span preload_file_bytes(void);

/* Gives the path of a copy that every user can map and no other user can change. The caller frees
 * it. The copy is never removed, since a command's children may exec long after we have ended. */
MUST_USE struct error *preload_file_provide(char **path);

/* The same, within one folder. */
MUST_USE struct error *preload_file_provide_in(const char *parent, char **path);

/* Sets the variables by which programs that this process execs load the copy at `path`. */
void preload_file_export(const char *path, uint64_t rate);

/* Where the first hook lies in a file's bytes; 0 unless they hold just the hooks of our library. */
uint64_t preload_file_find_hooks(struct span file);

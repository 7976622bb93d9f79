/* Gets a script and its source map, or an assembly's PDB, for the worker, through a helper.
 *
 * The script is copied from the process's memory, which alone says what runs. A map in a file is
 * opened inside the process's root and with its credentials. */
#pragma once

#include "helper/helpers.h"
#include "runtime/runtime.h"

enum script_outcome {
    SCRIPT_FOUND,
    SCRIPT_GONE,          /* its process has ended, or the helper has */
    SCRIPT_MAP_UNOPENED,  /* see `errnum` */
    SCRIPT_MAP_FORBIDDEN, /* we may not take on the process's credentials */
    SCRIPT_MAP_IS_NEWER,  /* than both the process and the script's file */
};

struct found_script {
    enum script_outcome outcome;
    int errnum;
    int copy_fd; /* these two are -1 unless it was found */
    int map_fd;  /* may be a parcel; -1 for an inline map */
};

/* `done` and `context` are those of the errand. */
enum errand_outcome script_errand_run(const struct target_memory *memory,
                                      const struct runtime_script *script,
                                      void (*done)(void *context, struct errand_message *reply),
                                      void *context, struct errand_message *reply);

/* Takes the descriptors of that errand's reply, which may be NULL or empty. */
struct found_script found_script_from_reply(struct errand_message *reply);

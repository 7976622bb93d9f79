/* Finds the engine's globals. A plain build has them in the variable executor_globals. A
 * thread-safe (ZTS) one has them in each thread's resources, to which the thread-local variable
 * _tsrm_ls_cache points, at the offset that the variable executor_globals_offset holds. */
#pragma once

#include "runtime/php/layout.h"
#include "runtime/symbols.h"
#include "runtime/thread_block.h"

/* Addresses are the file's. */
struct php_globals {
    uint64_t variable;

    /* Where the GOT has the variable's address, or 0. A program that embeds PHP's library may have
     * a copy of the variable, and the library then uses that one. */
    uint64_t slot;

    uint64_t server;      /* sapi_globals or sapi_globals_offset; 0 where that is not to be used */
    uint64_t time_offset; /* of the request's time in those */
    uint64_t server_module; /* sapi_module */

    struct thread_block block; /* of a thread-safe build */
    uint64_t cache_offset;     /* of _tsrm_ls_cache in that block */
};

/* For `inspect`. `variable` is the one of the two that the file has. */
MUST_USE struct error *php_globals_find(const struct elf_file *file,
                                        const struct wanted_symbol *variable,
                                        const struct php_layout *layout, struct php_globals *out);

/* For `attach`: sets the layout's `globals`, `resources`, `request_time` and `server_module`.
 * Returns false until the process has come that far in its start. */
bool php_globals_locate(const struct php_globals *globals, const struct runtime_target *target,
                        struct php_layout *layout);

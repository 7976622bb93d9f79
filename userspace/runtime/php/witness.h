/* Checks a layout against the engine's own machine code.
 *
 * An API number names a layout, but a patched engine or a pre-release can differ under the same
 * number. So each offset has a witness: a small exported function that has to use it. */
#pragma once

#include "runtime/php/machine.h"
#include "runtime/runtime.h"

/* The error names the first offset that its witness does not use. `globals` is their address in the
 * file, or 0 where each thread has its own. */
MUST_USE struct error *php_witness_check(const struct elf_file *file,
                                         const struct php_layout *layout, uint64_t globals);

/* The offset of the request's time in sapi_globals, or 0 where its witness does not use it.
 * `server` is their address, as `globals` is above. */
uint64_t php_witness_request_time(const struct elf_file *file, const struct php_layout *layout,
                                  uint64_t server);

/* Whether the interpreter is of the kind that GCC builds: its handlers are labels in the loop, and
 * it keeps the running call and instruction in two registers. */
bool php_witness_is_hybrid(const struct elf_file *file);

/* Reads from jump_fcontext where it saves a waiting stack's registers. Gives zeros where PHP
 * has no such function, or one of another form. */
struct php_saved_registers php_witness_saved_registers(const struct elf_file *file);

/* How zend_is_executing, which reads one member of the globals and nothing else, gets to them. */
struct php_globals_use {
    struct php_addresses slots;
    int64_t thread_distance;
};

struct php_globals_use php_witness_globals_use(const struct elf_file *file);

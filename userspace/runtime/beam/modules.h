/* Finds the function and the line at an address, by the emulator's own tables.
 *
 * A purged module's memory is soon another's. Every purge runs the code purger, whose count of
 * reductions serves as a generation: the sampler puts it into each frame, and an address is looked
 * up only in a module that is known to have been there in that generation. */
#pragma once

#include "base/vec.h"
#include "runtime/beam/layout.h"
#include "runtime/beam/terms.h"
#include "runtime/runtime.h"

#define BEAM_CODE_INDEXES 3

/* An ErtsCodeInfo stands before each function's first instruction. */
#define BEAM_FUNCTION_HEADER_BYTES 40

/* The emulator has one for each code index. */
struct beam_module_list {
    uint64_t items; /* pairs of a start and an end, sorted */
    uint64_t count;
    uint64_t capacity;
    uint64_t last_found;
};

struct beam_module {
    struct beam_range range;
    struct beam_range functions;
    uint64_t function_count;
    uint64_t lines;
    uint64_t digest;
    uint32_t first_generation; /* in which it was seen here */
    uint32_t last_generation;
};

struct beam_modules {
    uint64_t lists;
    uint64_t active_index;
    uint64_t generation; /* its address */
    uint64_t functions_offset;
    struct beam_atoms atoms;
    uint64_t tables; /* of modules by their names, one for each code index; or 0 */
    VEC(struct beam_module) seen;
};

struct beam_function {
    struct beam_range range;         /* with its header */
    struct beam_range all_functions; /* of its module */
    uint64_t index;
    uint64_t lines;
    uint32_t generation; /* in which it was found */
};

/* Checks the layout against the first module, which is one of the emulator's own. */
bool beam_modules_are_readable(const struct beam_modules *modules, struct target_memory *memory);

bool beam_modules_find(struct beam_modules *modules, struct target_memory *memory, uint64_t address,
                       uint32_t generation, struct beam_function *out);

/* Whether what was read of the function since it was found can be trusted. */
bool beam_modules_still_hold(const struct beam_modules *modules, struct target_memory *memory,
                             const struct beam_function *function);

bool beam_function_mfa(struct target_memory *memory, const struct beam_function *function,
                       struct beam_mfa *out);

/* Sets the file and the lines, where the module has them. */
void beam_function_locate(struct target_memory *memory, const struct beam_function *function,
                          uint64_t address, struct runtime_line *out);

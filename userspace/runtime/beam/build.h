/* What an emulator's file tells. From OTP 29 on a stripped one has no symbols but those for NIFs,
 * so a symbol only spares `attach` a search. */
#pragma once

#include "runtime/beam/layout.h"
#include "runtime/runtime.h"

/* What differs between releases. */
struct beam_release {
    uint32_t number;
    uint32_t process_heap; /* offsets in Process */
    uint32_t process_ip;
    uint32_t module_functions; /* the offset in BeamCodeHeader */
    uint32_t block_bytes;      /* that the JIT maps at least */
    bool has_binary_atoms;
};

/* Addresses are the file's. */
struct beam_build {
    uint64_t release;
    struct beam_range code;
    struct beam_range data;
    uint64_t exit_message; /* the text that follows the return of a scheduler's loop */
    uint64_t atom_table_name;

    /* Zero where the file has no such symbol. */
    uint64_t schedulers;
    uint64_t code_purger;
    struct beam_range dirty_loop;
};
_Static_assert(sizeof(struct beam_build) <= sizeof(uint64_t[RUNTIME_FACTS_WORDS]), "it fits");

#define BEAM_DATA_MAX_BYTES (8 * MIB)

struct error *beam_build_inspect(const struct elf_file *file, struct runtime_file *out);

/* NULL for one that is not supported. */
const struct beam_release *beam_release_find(uint64_t number);

static inline const struct beam_build *beam_build_of(const struct runtime_target *target)
{
    return (const struct beam_build *)target->file->facts;
}

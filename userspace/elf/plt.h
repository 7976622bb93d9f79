/* Finds where PLT stubs lead: stub -> GOT slot -> relocation -> symbol. */
#pragma once

#include "base/u64_list.h"
#include "elf/elf_file.h"

struct plt_stub {
    size_t index; /* of the address that lies in it */
    uint64_t got_slot;
    uint64_t name_offset; /* in the file, of the target's name; or 0 */
    uint64_t resolver;    /* the address of the target's IFUNC resolver; or 0 */
};

struct plt_stubs {
    struct plt_stub *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Appends a stub for each of the sorted `addresses` that lies in one. Finds none in a file without
 * section headers, or for a machine whose stubs we cannot decode. */
void plt_find_stubs(const struct elf_file *file, const struct u64_list *addresses,
                    struct plt_stubs *out);

/* The name of the symbol that the dynamic linker puts into a slot of the GOT, or "". */
void plt_slot_name(const struct elf_file *file, uint64_t got_slot, char out[ELF_NAME_MAX_BYTES]);

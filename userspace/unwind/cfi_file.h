/* The call frame information of an ELF file: its tables, and the bounds of its functions. */
#pragma once

#include "unwind/cfi_search.h"
#include "unwind/table.h"

#define DEBUG_FRAME_MAX_INFLATED_BYTES (16 * MIB)

struct cfi_file {
    const struct elf_file *elf;     /* borrowed */
    struct cfi_section sections[2]; /* .eh_frame first */
    size_t section_count;
    struct bytes inflated;
    bool has_debug_frame;
    bool is_go;
    bool has_tried_go;
    struct go_table *go; /* or NULL; opened for the first table, as it costs more than one */

    /* May be set after opening. It is called at most once, where a table lacks rules, and gives the
     * separate debug file or NULL. That has to outlive this. */
    const struct elf_file *(*find_debug_file)(void *context);
    void *context;
};

#define AUTO_CFI_FILE AUTO(cfi_file_close)

/* A file for another machine has no information. */
void cfi_file_open(const struct elf_file *elf, struct cfi_file *file);
void cfi_file_close(struct cfi_file *file);

/* The table of the bytes from file offset `chunk` << CHUNK_SHIFT on. Caller frees. */
struct unwind_table *cfi_file_table(struct cfi_file *file, uint32_t chunk);

/* For each of the sorted `addresses`, writes the start of the FDE that holds it, or 0. */
void cfi_file_function_starts(const struct cfi_file *file, const struct u64_list *addresses,
                              uint64_t *starts);

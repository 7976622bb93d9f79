/* Decodes the entries of .eh_frame and .debug_frame: an FDE describes one function, and a CIE
 * holds what many FDEs share. */
#pragma once

#include "unwind/cfi_bytes.h"

#define CFI_ENTRY_MAX_BYTES MIB
#define CIE_MAX_INSTRUCTION_BYTES 256
#define CIE_CACHE_SIZE 8

struct cie {
    uint64_t position; /* plus one; 0 in an empty slot of the cache */
    uint64_t code_alignment;
    int64_t data_alignment;
    uint64_t return_address_column;
    uint8_t pointer_encoding;
    bool has_augmentation_data;
    size_t instruction_bytes;
    uint8_t instructions[CIE_MAX_INSTRUCTION_BYTES];
};

struct fde {
    uint64_t start;
    uint64_t end;
    const struct cie *cie; /* NULL in a corrupt one, of which only the range is known */
    struct span instructions;
    uint64_t instructions_address;
};

/* Set the `bytes` of both windows, and `is_debug_frame`. */
struct cfi_reader {
    struct cfi_window entries;
    struct cfi_window cies;
    bool is_debug_frame;
    struct cie cache[CIE_CACHE_SIZE];
    size_t next_slot;
};

enum cfi_entry_kind {
    CFI_FDE,
    CFI_CIE,
    CFI_END,
    CFI_BAD_ENTRY,  /* the next one can still be found */
    CFI_BAD_LENGTH, /* it cannot */
};

/* Reads the entry at `*position`, and steps over it. `fde` is valid until the next call. */
enum cfi_entry_kind cfi_reader_next(struct cfi_reader *reader, uint64_t *position, struct fde *fde);

void cfi_reader_free(struct cfi_reader *reader);

/* Reads a pointer in a DW_EH_PE_ encoding. `address` is that of the cursor's first byte. */
uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding, uint64_t address);

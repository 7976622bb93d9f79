/* The bytes of a section of call frame information, in a file or in memory. */
#pragma once

#include "elf/elf_file.h"

struct cfi_bytes {
    const struct elf_file *file; /* NULL where they are in memory */
    uint64_t file_offset;
    const uint8_t *data;
    uint64_t size_bytes;
    uint64_t address; /* of the first byte */
};

/* Reads ahead, and further while the reads go forward. Set `bytes`. */
struct cfi_window {
    const struct cfi_bytes *bytes;
    uint64_t position;
    struct bytes buffer;
};

/* Gives fewer than `len` bytes at the end. They are valid until the next read. */
struct span cfi_window_read(struct cfi_window *window, uint64_t position, size_t len);

void cfi_window_free(struct cfi_window *window);

/* Reads a section's contents a chunk at a time, inflating zlib and zstd on the way, so that a part
 * of a compressed section costs no memory for the rest, and no time for what follows it. */
#pragma once

#include "elf/elf_file.h"

struct section_reader {
    const struct elf_file *file; /* borrowed */
    struct elf_range stored;
    uint64_t size_bytes; /* of the contents; 0 where the section is missing or malformed */
    uint32_t method;     /* an ELFCOMPRESS_ value, or 0 */
    struct inflater *inflater;
};

#define AUTO_SECTION_READER AUTO(section_reader_close)

/* `section` may be NULL. */
struct section_reader section_reader_open(const struct elf_file *file, const GElf_Shdr *section);
void section_reader_close(struct section_reader *reader);

/* All of the bytes, or false. Going back in a compressed section inflates it from its start. */
bool section_reader_read(struct section_reader *reader, uint64_t offset, void *out, size_t len);

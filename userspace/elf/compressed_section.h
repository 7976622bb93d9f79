/* Reads a whole section, inflating it from zlib or zstd where it is compressed. */
#pragma once

#include "elf/elf_file.h"

/* `out` starts empty, and needs freeing whatever the result. */
MUST_USE struct error *compressed_section_read(const struct elf_file *file,
                                               const GElf_Shdr *section, size_t max_bytes,
                                               struct bytes *out);

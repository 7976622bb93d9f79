/* Inflates a section that has the SHF_COMPRESSED flag, from zlib or zstd. */
#pragma once

#include "elf/elf_file.h"

/* For 64-bit files. `out` starts empty, and needs freeing whatever the result. */
MUST_USE struct error *compressed_section_read(const struct elf_file *file,
                                               const GElf_Shdr *section, size_t max_bytes,
                                               struct bytes *out);

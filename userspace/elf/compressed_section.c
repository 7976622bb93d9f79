#include "elf/compressed_section.h"

#include <zlib.h>
#include <zstd.h>

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

static bool inflate_exactly(uint32_t method, struct span packed, uint8_t *out, size_t len)
{
    uLongf inflated = len;

    if (method == ELFCOMPRESS_ZLIB)
        return uncompress(out, &inflated, packed.data, packed.len) == Z_OK && inflated == len;
    return method == ELFCOMPRESS_ZSTD && ZSTD_decompress(out, len, packed.data, packed.len) == len;
}

struct error *compressed_section_read(const struct elf_file *file, const GElf_Shdr *section,
                                      size_t max_bytes, struct bytes *out)
{
    AUTO_BYTES struct bytes packed = {0};
    Elf64_Chdr header;

    if (section->sh_size > max_bytes)
        return error_new("a compressed section is larger than %zu bytes", max_bytes);
    VEC_RESERVE(&packed, section->sh_size);
    packed.len = elf_file_read(file, section->sh_offset, packed.items, section->sh_size);

    struct cursor cursor = cursor_over(bytes_span(&packed));

    cursor_read(&cursor, &header, sizeof(header));
    if (header.ch_size > max_bytes)
        return error_new("a compressed section inflates to more than %zu bytes", max_bytes);
    VEC_RESERVE(out, header.ch_size);
    if (!inflate_exactly(header.ch_type, cursor_span(&cursor, cursor_left(&cursor)), out->items,
                         header.ch_size))
        return error_new("corrupt ELF file: a compressed section cannot be inflated");
    out->len = header.ch_size;
    return NULL;
}

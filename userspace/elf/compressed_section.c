#include "elf/compressed_section.h"

#include "elf/section_reader.h"

struct error *compressed_section_read(const struct elf_file *file, const GElf_Shdr *section,
                                      size_t max_bytes, struct bytes *out)
{
    AUTO_SECTION_READER struct section_reader reader = section_reader_open(file, section);
    size_t len = reader.size_bytes;

    if (reader.size_bytes > max_bytes)
        return error_new("a compressed section inflates to more than %zu bytes", max_bytes);
    VEC_RESERVE(out, len);
    if (!len || !section_reader_read(&reader, 0, out->items, len))
        return error_new("corrupt ELF file: a compressed section cannot be inflated");
    out->len = len;
    return NULL;
}

#include "elf/symbol_versions.h"

#define HIDDEN_BIT 0x8000

/* The records are the same in both classes. */
static void read_definitions(const struct elf_file *file, uint64_t at, struct symbol_versions *out)
{
    for (size_t count = 0; count < HIDDEN_BIT; count++) {
        Elf64_Verdef definition = {0};
        Elf64_Verdaux first = {0};

        elf_file_read(file, at, &definition, sizeof(definition));
        elf_file_read(file, at + definition.vd_aux, &first, sizeof(first));
        while (out->names.len <= definition.vd_ndx)
            VEC_PUSH(&out->names, 0);
        out->names.items[definition.vd_ndx] = first.vda_name;
        if (!definition.vd_next)
            return;
        at += definition.vd_next;
    }
}

void symbol_versions_read(const struct elf_file *file, struct symbol_versions *out)
{
    for (size_t i = 0; i < file->sections.len; i++) {
        const GElf_Shdr *section = &file->sections.items[i];

        if (section->sh_type == SHT_GNU_versym) {
            out->indexes = elf_file_section_range(file, i);
        } else if (section->sh_type == SHT_GNU_verdef && !out->names.len) {
            out->strings = elf_file_section_range(file, section->sh_link);
            read_definitions(file, section->sh_offset, out);
        }
    }
}

void symbol_versions_free(struct symbol_versions *versions)
{
    VEC_FREE(&versions->names);
}

bool symbol_versions_get(const struct elf_file *file, const struct symbol_versions *versions,
                         uint64_t symbol, char out[ELF_NAME_MAX_BYTES])
{
    uint16_t entry = 0;

    if (symbol < versions->indexes.size_bytes / sizeof(entry))
        elf_file_read(file, versions->indexes.offset + symbol * sizeof(entry), &entry,
                      sizeof(entry));

    size_t index = entry & ~HIDDEN_BIT;

    out[0] = '\0';
    if (index <= VER_NDX_GLOBAL || index >= versions->names.len)
        return false;
    elf_file_string(file, versions->strings, versions->names.items[index], out);
    return entry & HIDDEN_BIT;
}

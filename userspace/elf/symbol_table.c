#include "elf/symbol_table.h"

#include <sys/param.h>

struct symbol_table symbol_table_in_section(const struct elf_file *file, size_t section)
{
    if (section >= file->sections.len)
        return (struct symbol_table){0};

    const GElf_Shdr *header = &file->sections.items[section];

    if (header->sh_type != SHT_SYMTAB && header->sh_type != SHT_DYNSYM)
        return (struct symbol_table){0};
    return (struct symbol_table){elf_file_section_range(file, section),
                                 elf_file_section_range(file, header->sh_link)};
}

static struct symbol_table table_of_type(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->sections.len; i++) {
        if (file->sections.items[i].sh_type == type)
            return symbol_table_in_section(file, i);
    }
    return (struct symbol_table){0};
}

struct symbol_table symbol_table_full(const struct elf_file *file)
{
    return table_of_type(file, SHT_SYMTAB);
}

static size_t word_bytes(const struct elf_file *file)
{
    return file->is_64_bit ? sizeof(uint64_t) : sizeof(uint32_t);
}

static uint64_t read_word(const struct elf_file *file, struct cursor *cursor)
{
    return file->is_64_bit ? cursor_u64(cursor) : cursor_u32(cursor);
}

bool elf_dynamic_entry(const struct elf_file *file, uint64_t wanted_tag, size_t skipped,
                       uint64_t *value)
{
    struct elf_stream stream = {.file = file, .entry_bytes = 2 * word_bytes(file)};
    struct cursor entry;

    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == PT_DYNAMIC)
            stream.left = (struct elf_range){segment->p_offset, segment->p_filesz};
    }
    while (elf_stream_next(&stream, &entry)) {
        uint64_t tag = read_word(file, &entry);

        if (tag == DT_NULL)
            break;
        if (tag == wanted_tag && !skipped--) {
            *value = read_word(file, &entry);
            return true;
        }
    }
    return false;
}

uint64_t elf_dynamic_value(const struct elf_file *file, uint64_t tag)
{
    uint64_t value;

    return elf_dynamic_entry(file, tag, 0, &value) ? value : 0;
}

struct elf_range elf_dynamic_range(const struct elf_file *file, uint64_t tag)
{
    uint64_t address = elf_dynamic_value(file, tag);

    return address ? elf_file_range_at(file, address) : (struct elf_range){0};
}

/* The table states no count: the last symbol ends the chain that starts last. */
static uint64_t count_by_gnu_hash(const struct elf_file *file, struct elf_range table)
{
    struct {
        uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
    } header = {0};
    struct cursor entry;
    uint64_t last = 0;

    elf_file_read(file, table.offset, &header, MIN(table.size_bytes, sizeof(header)));

    uint64_t buckets_at = table.offset + sizeof(header) + header.bloom_words * word_bytes(file);
    struct elf_range buckets = {buckets_at, header.bucket_count * sizeof(uint32_t)};
    struct elf_stream stream = {.file = file, .left = buckets, .entry_bytes = sizeof(uint32_t)};

    while (elf_stream_next(&stream, &entry)) {
        uint32_t first = cursor_u32(&entry);

        last = MAX(last, first);
    }
    if (last < header.first_symbol)
        return header.first_symbol;
    stream.left.offset += (last - header.first_symbol) * sizeof(uint32_t);
    stream.left.size_bytes = table.size_bytes;
    while (elf_stream_next(&stream, &entry) && !(cursor_u32(&entry) & 1))
        last++;
    return last + 1;
}

static uint64_t count_dynamic_symbols(const struct elf_file *file)
{
    struct elf_range hash = elf_dynamic_range(file, DT_HASH);
    uint32_t count = 0;

    if (!hash.size_bytes)
        return count_by_gnu_hash(file, elf_dynamic_range(file, DT_GNU_HASH));
    elf_file_read(file, hash.offset + sizeof(uint32_t), &count, sizeof(count));
    return count;
}

struct symbol_table symbol_table_dynamic(const struct elf_file *file)
{
    struct symbol_table table = table_of_type(file, SHT_DYNSYM);

    if (table.symbols.size_bytes)
        return table;

    uint64_t size_bytes = count_dynamic_symbols(file) * symbol_table_entry_bytes(file);

    table = (struct symbol_table){elf_dynamic_range(file, DT_SYMTAB),
                                  elf_dynamic_range(file, DT_STRTAB)};
    table.symbols.size_bytes = MIN(table.symbols.size_bytes, size_bytes);
    return table;
}

size_t symbol_table_entry_bytes(const struct elf_file *file)
{
    return file->is_64_bit ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

GElf_Sym symbol_table_decode(const struct elf_file *file, struct cursor entry)
{
    Elf64_Sym wide;
    Elf32_Sym narrow;

    if (file->is_64_bit) {
        cursor_read(&entry, &wide, sizeof(wide));
        return wide;
    }
    cursor_read(&entry, &narrow, sizeof(narrow));
    return (GElf_Sym){narrow.st_name,  narrow.st_info,  narrow.st_other,
                      narrow.st_shndx, narrow.st_value, narrow.st_size};
}

void symbol_table_name(const struct elf_file *file, const struct symbol_table *table,
                       uint32_t st_name, char out[ELF_NAME_MAX_BYTES])
{
    elf_file_string(file, table->strings, st_name, out);
    *strchrnul(out, '@') = '\0';
}

static int binding_rank(unsigned binding)
{
    if (binding == STB_LOCAL)
        return 2;
    return binding == STB_WEAK;
}

/* Underscores come before binding: in glibc, `read` is the weak alias of a global `__read`. */
int symbol_alias_compare(const char *a, unsigned a_binding, const char *b, unsigned b_binding)
{
    int order = COMPARE(!a[0], !b[0]);

    if (!order)
        order = COMPARE(strspn(a, "_"), strspn(b, "_"));
    if (!order)
        order = COMPARE(binding_rank(a_binding), binding_rank(b_binding));
    if (!order)
        order = COMPARE(strlen(a), strlen(b));
    return order ? order : strcmp(a, b);
}

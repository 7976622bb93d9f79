#include "elf/go_module.h"

#include <sys/param.h>

#define BUILD_INFO_MAGIC "\xff Go buildinf:"
#define BUILD_INFO_SEARCH_BYTES (64 * KIB)
#define MAX_SEGMENTS 16
#define MAX_HEADERS 8
#define SCAN_WORDS 4096
#define MATCH_WORDS 3

/* Three aligned words. One whose bit in `ignored` is set may be anything. */
struct pattern {
    uint64_t words[MATCH_WORDS];
    uint64_t ignored[MATCH_WORDS];
};

static bool read_at(const struct elf_file *file, uint64_t address, void *out, size_t len)
{
    struct elf_range range = elf_file_range_at(file, address);

    return range.size_bytes >= len && elf_file_read(file, range.offset, out, len) == len;
}

static bool matches(const struct pattern *pattern, const uint64_t *words)
{
    for (size_t i = 0; i < MATCH_WORDS; i++) {
        if ((words[i] ^ pattern->words[i]) & ~pattern->ignored[i])
            return false;
    }
    return true;
}

/* Returns the first address that matches among `size_bytes` from `address`, or 0. */
static uint64_t scan(const struct elf_file *file, uint64_t address, uint64_t size_bytes,
                     const struct pattern *pattern)
{
    uint64_t words[SCAN_WORDS];
    struct elf_range range = elf_file_range_at(file, address);
    uint64_t end = MIN(size_bytes, range.size_bytes);

    for (uint64_t at = -address % sizeof(*words); at < end;) {
        size_t count = elf_file_read(file, range.offset + at, words, MIN(sizeof(words), end - at)) /
                       sizeof(*words);

        if (count < MATCH_WORDS)
            break;
        for (size_t i = 0; i + MATCH_WORDS <= count; i++, at += sizeof(*words)) {
            if (matches(pattern, words + i))
                return address + at;
        }
    }
    return 0;
}

/* Searches, from the address `from` on, the segments that have all of `flags`. */
static uint64_t scan_segments(const struct elf_file *file, uint32_t flags, uint64_t from,
                              const struct pattern *pattern)
{
    size_t scanned = 0;

    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD || (segment->p_flags & flags) != flags)
            continue;

        uint64_t found =
            scan(file, MAX(from, segment->p_vaddr),
                 from < segment->p_vaddr + segment->p_filesz ? UINT64_MAX : 0, pattern);

        if (found || ++scanned == MAX_SEGMENTS)
            return found;
    }
    return 0;
}

static uint64_t scan_section(const struct elf_file *file, const char *name,
                             const struct pattern *pattern)
{
    const GElf_Shdr *section = elf_file_find_section(file, name);

    return section ? scan(file, section->sh_addr, section->sh_size, pattern) : 0;
}

bool go_module_is_present(const struct elf_file *file)
{
    if (file->sections.len)
        return elf_file_find_section(file, ".go.buildinfo") ||
               elf_file_find_section(file, ".gopclntab");

    struct pattern magic = {.ignored = {0, 0xffffULL << 48, UINT64_MAX}};
    size_t scanned = 0;

    memcpy(magic.words, BUILD_INFO_MAGIC, strlen(BUILD_INFO_MAGIC));
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W && scanned++ < MAX_SEGMENTS &&
            scan(file, segment->p_vaddr, BUILD_INFO_SEARCH_BYTES, &magic))
            return true;
    }
    return false;
}

static uint64_t relative_relocation(const struct elf_file *file)
{
    return file->machine == EM_AARCH64 ? R_AARCH64_RELATIVE : R_X86_64_RELATIVE;
}

/* lld leaves a pointer zero in the file, and has its value only in the relocation. */
static uint64_t find_relocated_pointer(const struct elf_file *file, uint64_t value)
{
    struct pattern pattern = {{0, relative_relocation(file), value}, {UINT64_MAX}};
    uint64_t address = scan_section(file, ".rela.dyn", &pattern);
    Elf64_Rela found;

    return address && read_at(file, address, &found, sizeof(found)) ? found.r_offset : 0;
}

static void read_words(const struct elf_file *file, uint64_t address, uint64_t *words)
{
    struct elf_range range = elf_file_range_at(file, address);
    const GElf_Shdr *section = elf_file_find_section(file, ".rela.dyn");

    memset(words, 0, GO_MODULE_WORDS * sizeof(*words));
    elf_file_read(file, range.offset, words,
                  MIN(range.size_bytes, GO_MODULE_WORDS * sizeof(*words)));
    if (words[0] || !section)
        return;

    struct elf_stream relocations = {.file = file,
                                     .left = {section->sh_offset, section->sh_size},
                                     .entry_bytes = sizeof(Elf64_Rela)};

    for (struct cursor entry; elf_stream_next(&relocations, &entry);) {
        uint64_t word = (cursor_u64(&entry) - address) / sizeof(*words);

        if (word < GO_MODULE_WORDS && cursor_u64(&entry) == relative_relocation(file))
            words[word] = cursor_u64(&entry);
    }
}

static uint64_t find_module_data(const struct elf_file *file, const struct go_module *module)
{
    uint64_t names_address = module->header_address + module->header.names_offset;
    struct pattern start = {{module->header_address, names_address}, {0, 0, UINT64_MAX}};
    uint64_t found = scan_section(file, ".go.module", &start);

    if (!found)
        found = scan_section(file, ".noptrdata", &start);
    if (!found)
        found = scan_segments(file, PF_W, 0, &start);
    return found ? found : find_relocated_pointer(file, module->header_address);
}

/* The index of the first word from `from` on that has `value`, or GO_MODULE_WORDS. */
static size_t find_word(const struct go_module *module, size_t from, uint64_t value)
{
    while (from < GO_MODULE_WORDS && module->words[from] != value)
        from++;
    return from;
}

/* `moduledata` has a slice for each part of the table, in the header's order. */
static bool has_same_parts(const struct go_module *module)
{
    const struct go_header *header = &module->header;
    const uint64_t offsets[] = {header->names_offset, header->units_offset, header->files_offset,
                                header->values_offset, header->functions_offset};
    size_t word = 0;

    for (size_t i = 0; i < ARRAY_LEN(offsets); i++) {
        word = find_word(module, word, module->header_address + offsets[i]);
        if (word == GO_MODULE_WORDS || (i && offsets[i] < offsets[i - 1]))
            return false;
    }
    return true;
}

static bool is_code(const struct elf_file *file, uint64_t address, uint64_t size_bytes)
{
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            address - segment->p_vaddr < segment->p_memsz &&
            size_bytes <= segment->p_memsz - (address - segment->p_vaddr))
            return true;
    }
    return false;
}

/* `minpc` and `maxpc` are the neighbours that lie as far apart as the list's first start and its
 * end. None do where a linker has moved parts of the code apart, and then the list misleads. */
static uint64_t find_text(const struct elf_file *file, const struct go_module *module)
{
    uint64_t list = module->header_address + module->header.functions_offset;
    uint32_t first, end;

    if (!read_at(file, list, &first, sizeof(first)) ||
        !read_at(file, list + 2 * sizeof(end) * module->header.function_count, &end, sizeof(end)) ||
        end <= first)
        return 0;
    for (size_t i = 0; i + 1 < GO_MODULE_WORDS; i++) {
        uint64_t low = module->words[i];

        if (module->words[i + 1] - low == end - first && is_code(file, low, end - first) &&
            find_word(module, 0, low - first) < GO_MODULE_WORDS)
            return low - first;
    }
    return 0;
}

static bool try_header(const struct elf_file *file, uint64_t address, struct go_module *out)
{
    const struct go_header *header = &out->header;

    out->header_address = address;
    if (!read_at(file, address, &out->header, sizeof(out->header)) ||
        (header->magic != GO_MAGIC_1_18 && header->magic != GO_MAGIC_1_20) ||
        header->pointer_bytes != sizeof(uint64_t) ||
        header->instruction_bytes != (file->machine == EM_X86_64 ? 1 : 4) ||
        !header->function_count ||
        header->function_count > MIN(file->size_bytes / sizeof(uint64_t), UINT32_MAX - 1) ||
        header->names_offset >= header->functions_offset ||
        header->functions_offset >= elf_file_range_at(file, address).size_bytes)
        return false;

    uint64_t data = find_module_data(file, out);

    if (!data)
        return false;
    read_words(file, data, out->words);
    out->text_address = has_same_parts(out) ? find_text(file, out) : 0;
    return out->text_address;
}

bool go_module_find(const struct elf_file *file, struct go_module *out)
{
    static const char *const sections[] = {".gopclntab", ".data.rel.ro.gopclntab"};
    /* Either magic, any size of instruction, 8-byte pointers, and counts that fit 32 bits. */
    static const struct pattern header = {{8ULL << 56 | GO_MAGIC_1_18},
                                          {7ULL << 48 | 1, UINT32_MAX, UINT32_MAX}};

    if (!file->is_64_bit || !go_module_is_present(file))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(sections); i++) {
        const GElf_Shdr *section = elf_file_find_section(file, sections[i]);

        if (section)
            return try_header(file, section->sh_addr, out);
    }

    /* An external linker may have merged it into another section. */
    const GElf_Shdr *merged = elf_file_find_section(file, ".data.rel.ro");
    uint64_t address = merged ? merged->sh_addr : 0;

    for (size_t tries = 0; tries < MAX_HEADERS; tries++, address++) {
        address = scan_segments(file, PF_R, address, &header);
        if (!address)
            break;
        if (try_header(file, address, out))
            return true;
    }
    return false;
}

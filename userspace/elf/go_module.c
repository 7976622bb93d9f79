#include "elf/go_module.h"

#include <sys/param.h>

#define BUILD_INFO_MAGIC "\xff Go buildinf:"
#define BUILD_INFO_SEARCH_BYTES (64 * KIB)
#define MAX_SEGMENTS 16
#define MAX_HEADERS 8
#define SCAN_WORDS 4096
#define MATCH_WORDS 3

/* Words of runtime.moduledata. Go 1.20 put two more between them. */
#define MODULE_TEXT 22
#define MODULE_FUNCTION_DATA_1_18 38
#define MODULE_FUNCTION_DATA_1_20 40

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

/* lld leaves a pointer zero in the file, and has its value only in the relocation. This finds a
 * relative relocation by its place or by its value, whichever is not zero. */
static Elf64_Rela find_relocation(const struct elf_file *file, uint64_t place, uint64_t value)
{
    struct pattern pattern = {
        {place, file->machine == EM_AARCH64 ? R_AARCH64_RELATIVE : R_X86_64_RELATIVE, value},
        {place ? 0 : UINT64_MAX, 0, value ? 0 : UINT64_MAX}};
    uint64_t address = scan_section(file, ".rela.dyn", &pattern);
    Elf64_Rela found;

    return address && read_at(file, address, &found, sizeof(found)) ? found : (Elf64_Rela){0};
}

static uint64_t read_pointer(const struct elf_file *file, uint64_t address)
{
    uint64_t value;

    if (!read_at(file, address, &value, sizeof(value)))
        return 0;
    return value ? value : (uint64_t)find_relocation(file, address, 0).r_addend;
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
    return found ? found : find_relocation(file, 0, module->header_address).r_offset;
}

static bool try_header(const struct elf_file *file, uint64_t address, struct go_module *out)
{
    const struct go_header *header = &out->header;

    out->header_address = address;
    if (!read_at(file, address, &out->header, sizeof(out->header)) ||
        (header->magic != GO_MAGIC_1_18 && header->magic != GO_MAGIC_1_20) ||
        header->pointer_bytes != sizeof(uint64_t) || !header->instruction_bytes ||
        header->function_count > MIN(file->size_bytes / sizeof(uint64_t), UINT32_MAX - 1) ||
        header->names_offset >= header->functions_offset ||
        header->functions_offset >= elf_file_range_at(file, address).size_bytes)
        return false;

    uint64_t data = find_module_data(file, out);
    size_t word =
        header->magic == GO_MAGIC_1_18 ? MODULE_FUNCTION_DATA_1_18 : MODULE_FUNCTION_DATA_1_20;

    if (!data)
        return false;
    out->text_address = read_pointer(file, data + MODULE_TEXT * sizeof(uint64_t));
    out->function_data_address = read_pointer(file, data + word * sizeof(uint64_t));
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

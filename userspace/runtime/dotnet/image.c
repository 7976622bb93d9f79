#include "runtime/dotnet/image.h"

#include <sys/param.h>

#define DOS_SIGNATURE 0x5a4d /* "MZ" */
#define PE_SIGNATURE 0x4550  /* "PE" */
#define PE_SECTION_COUNT 6
#define PE_OPTIONAL_BYTES 20
#define PE_OPTIONAL_HEADER 24
#define PE_32_MAGIC 0x10b
#define PE_32_DIRECTORIES 96
#define PE_64_DIRECTORIES 112
#define MAX_SECTIONS 96

#define DIRECTORY_DEBUG 6
#define DIRECTORY_CLI 14
#define CLI_METADATA 8

#define DEBUG_CODE_VIEW 2
#define DEBUG_EMBEDDED_PDB 17
#define DEBUG_IS_PORTABLE 0x504d /* a minor version */
#define CODE_VIEW_GUID 4
#define MAX_DEBUG_ENTRIES 16

struct pe_directory {
    uint32_t address;
    uint32_t bytes;
};

struct pe_section {
    char name[8];
    uint32_t memory_bytes;
    uint32_t address;
    uint32_t file_bytes;
    uint32_t file_offset;
    uint8_t rest[16];
};

struct pe_debug_entry {
    uint32_t flags;
    uint32_t stamp;
    uint16_t major;
    uint16_t minor;
    uint32_t type;
    uint32_t bytes;
    uint32_t address;
    uint32_t file_offset;
};

struct pe_view {
    struct reader *memory;
    const struct dotnet_image_layout *layout;
    uint64_t header;
};

static uint64_t header_of(struct reader *memory, uint64_t base)
{
    return base + reader_number(memory, base + PE_HEADER_POINTER, 4);
}

uint32_t pe_image_stamp(struct reader *memory, uint64_t base)
{
    return reader_number(memory, header_of(memory, base) + PE_TIME_STAMP, 4);
}

/* Where a relative virtual address is in the process, or 0. */
static uint64_t locate(const struct pe_view *pe, uint32_t address)
{
    uint32_t count = reader_number(pe->memory, pe->header + PE_SECTION_COUNT, 2);
    uint64_t sections = pe->header + PE_OPTIONAL_HEADER +
                        reader_number(pe->memory, pe->header + PE_OPTIONAL_BYTES, 2);

    for (uint32_t i = 0; i < MIN(count, MAX_SECTIONS); i++) {
        struct pe_section section;

        reader_read(pe->memory, sections + i * sizeof(section), &section, sizeof(section));
        if (address - section.address >= section.file_bytes)
            continue;
        if (pe->layout->flags & DOTNET_IMAGE_IS_MAPPED)
            return pe->layout->base + address;
        return pe->layout->base + section.file_offset + (address - section.address);
    }
    return 0;
}

static struct pe_directory directory(const struct pe_view *pe, size_t number)
{
    uint64_t optional = pe->header + PE_OPTIONAL_HEADER;
    bool is_32_bit = reader_number(pe->memory, optional, 2) == PE_32_MAGIC;
    uint64_t first = optional + (is_32_bit ? PE_32_DIRECTORIES : PE_64_DIRECTORIES);
    struct pe_directory found;

    reader_read(pe->memory, first + number * sizeof(found), &found, sizeof(found));
    return found;
}

static void find_pdb(const struct pe_view *pe, struct pe_image *out)
{
    struct pe_directory debug = directory(pe, DIRECTORY_DEBUG);
    uint64_t entries = locate(pe, debug.address);
    struct pe_debug_entry entry;

    for (size_t i = 0; entries && i < MIN(debug.bytes / sizeof(entry), MAX_DEBUG_ENTRIES); i++) {
        reader_read(pe->memory, entries + i * sizeof(entry), &entry, sizeof(entry));

        uint64_t data = locate(pe, entry.address);

        if (data && entry.type == DEBUG_EMBEDDED_PDB)
            out->embedded_pdb = (struct metadata_stream){data, entry.bytes};
        if (data && entry.type == DEBUG_CODE_VIEW && entry.minor == DEBUG_IS_PORTABLE) {
            reader_read(pe->memory, data + CODE_VIEW_GUID, out->pdb_id, PDB_GUID_BYTES);
            memcpy(out->pdb_id + PDB_GUID_BYTES, &entry.stamp, sizeof(entry.stamp));
            out->pdb_guid = data + CODE_VIEW_GUID;
        }
    }
}

bool pe_image_open(struct reader *memory, const struct dotnet_image_layout *layout,
                   struct pe_image *out)
{
    struct pe_view pe = {memory, layout, header_of(memory, layout->base)};

    *out = (struct pe_image){0};
    if (reader_number(memory, layout->base, 2) != DOS_SIGNATURE ||
        reader_number(memory, pe.header, 4) != PE_SIGNATURE)
        return false;
    find_pdb(&pe, out);

    uint64_t cli = locate(&pe, directory(&pe, DIRECTORY_CLI).address);
    uint64_t root = cli ? locate(&pe, reader_number(memory, cli + CLI_METADATA, 4)) : 0;

    return root && metadata_open(memory, root, &out->metadata);
}

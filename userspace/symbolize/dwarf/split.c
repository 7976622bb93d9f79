/* libdw joins a split unit to its skeleton only if it opens the file itself. So the unit is shown
 * as an ordinary one, with the skeleton's addresses and ranges cut to start at the unit's bases. */
#include "symbolize/dwarf/split.h"

#include <dwarf.h>

#include "base/file.h"
#include "debuginfo/companions.h"
#include "elf/compressed_section.h"
#include "symbolize/dwarf/function.h"

#define PACKAGE_INDEX_MAX_BYTES (64 * MIB)

struct wanted_unit {
    const struct debug_image *outer;
    Dwarf_Die *skeleton;
    uint64_t id;
    struct debug_image *image;
    Dwarf_Die *root;
};

static const char *split_name(Dwarf_Die *unit)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr(unit, DW_AT_dwo_name, &attribute)
                                ?: dwarf_attr(unit, DW_AT_GNU_dwo_name, &attribute));
}

bool split_unit_is_skeleton(Dwarf_Die *unit)
{
    return split_name(unit);
}

static uint64_t unit_id(Dwarf_Die *unit)
{
    uint64_t id = 0;

    dwarf_cu_info(unit->cu, NULL, NULL, NULL, NULL, &id, NULL, NULL);
    return die_number(unit, DW_AT_GNU_dwo_id) ?: id;
}

static struct span tail(struct span span, uint64_t offset)
{
    struct cursor cursor = cursor_over(span);

    cursor_seek(&cursor, offset);
    return cursor_span(&cursor, cursor_left(&cursor));
}

static uint32_t u32_at(struct span span, uint64_t index)
{
    struct cursor cursor = cursor_over(tail(span, index * sizeof(uint32_t)));

    return cursor_u32(&cursor);
}

static struct span *package_column(struct debug_image *image, unsigned version, uint32_t kind)
{
    switch (kind) {
    case DW_SECT_INFO:
        return &image->sections[DEBUG_INFO];
    case DW_SECT_ABBREV:
        return &image->sections[DEBUG_ABBREV];
    case DW_SECT_STR_OFFSETS:
        return &image->sections[DEBUG_STR_OFFSETS];
    case DW_SECT_RNGLISTS:
        return version >= 5 ? &image->sections[DEBUG_RNGLISTS] : NULL;
    default:
        return NULL;
    }
}

/* DWARF 5, section 7.3.5.3. */
static bool narrow_to_unit(struct debug_image *image, struct span package_index, uint64_t id)
{
    struct cursor index = cursor_over(package_index);
    unsigned version = cursor_u32(&index) & UINT16_MAX;
    uint64_t columns = cursor_u32(&index);
    uint64_t units = cursor_u32(&index);
    uint64_t slots = cursor_u32(&index);
    struct cursor ids = cursor_over(cursor_span(&index, slots * sizeof(uint64_t)));
    struct span rows = cursor_span(&index, slots * sizeof(uint32_t));
    struct span kinds = cursor_span(&index, columns * sizeof(uint32_t));
    struct span offsets = cursor_span(&index, units * kinds.len);
    struct span sizes = cursor_span(&index, units * kinds.len);
    uint64_t row = 0;

    for (size_t slot = 0; cursor_left(&ids) && !row; slot++)
        row = cursor_u64(&ids) == id ? u32_at(rows, slot) : 0;
    if (index.failed || !row)
        return false;
    for (uint64_t column = 0; column < columns; column++) {
        struct span *section = package_column(image, version, u32_at(kinds, column));
        uint64_t cell = (row - 1) * columns + column;

        if (section) {
            struct cursor part = cursor_over(tail(*section, u32_at(offsets, cell)));

            *section = cursor_span(&part, u32_at(sizes, cell));
        }
    }
    return true;
}

static struct error *load(int fd, const struct wanted_unit *wanted)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_BYTES struct bytes index = {0};
    struct debug_image *image = wanted->image;
    const struct span *outer = wanted->outer->sections;

    TRY(elf_file_open_sections(fd, &file));
    TRY(debug_image_load(image, &file, ".dwo"));

    const GElf_Shdr *index_section = debug_section_find(&file, "cu_index", "");

    if (index_section) {
        TRY(compressed_section_read(&file, index_section, PACKAGE_INDEX_MAX_BYTES, &index));
        if (!narrow_to_unit(image, bytes_span(&index), wanted->id))
            return error_new("the package lacks the unit");
    }
    image->sections[DEBUG_ADDR] =
        tail(outer[DEBUG_ADDR], die_number(wanted->skeleton, DW_AT_addr_base)
                                    ?: die_number(wanted->skeleton, DW_AT_GNU_addr_base));
    image->sections[DEBUG_RANGES] =
        tail(outer[DEBUG_RANGES], die_number(wanted->skeleton, DW_AT_GNU_ranges_base));
    return debug_image_begin(image);
}

static bool holds_unit(int fd, void *context)
{
    struct wanted_unit *wanted = context;
    AUTO_ERROR struct error *failure = load(fd, wanted);

    for (Dwarf_CU *unit = NULL; !failure && !dwarf_get_units(wanted->image->dwarf, unit, &unit,
                                                             NULL, NULL, wanted->root, NULL);) {
        if (dwarf_tag(wanted->root) == DW_TAG_compile_unit && unit_id(wanted->root) == wanted->id)
            return true;
    }
    debug_image_close(wanted->image);
    return false;
}

bool split_unit_open(const struct debug_image *outer, Dwarf_Die *skeleton,
                     struct debug_image *image, Dwarf_Die *root)
{
    struct wanted_unit wanted = {outer, skeleton, unit_id(skeleton), image, root};
    Dwarf_Attribute attribute;
    const char *folder = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
    const char *name = split_name(skeleton);
    AUTO_FREE char *path =
        folder && name[0] != '/' ? xasprintf("%s/%s", folder, name) : xstrdup(name);
    AUTO_FD int fd = companion_open(&(struct companion_query){COMPANION_SPLIT_UNIT, "", path},
                                    holds_unit, &wanted);

    return fd >= 0;
}

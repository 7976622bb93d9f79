#include "symbolize/dwarf/units.h"

#include <sys/param.h>

#include "elf/compressed_section.h"

#define ARANGES_MAX_BYTES (64 * MIB)
#define LENGTH_MAX_BYTES 12

struct __attribute__((packed)) empty_unit {
    uint32_t length;
    uint16_t version;
    uint32_t abbrev_offset;
    uint8_t address_bytes;
    uint8_t end_of_entries;
};

static void read_set(struct cursor *section, struct source_batch *batch, struct unit_index *index)
{
    unsigned offset_bytes;
    size_t set_start = section->position;
    uint64_t length = debug_take_length(section, &offset_bytes);
    size_t length_bytes = section->position - set_start;
    struct cursor set = cursor_over(cursor_span(section, length));
    unsigned version = cursor_u16(&set);
    uint64_t unit = debug_take_number(&set, offset_bytes);
    unsigned address_bytes = cursor_u8(&set);

    if (version != 2 || cursor_u8(&set) || (address_bytes != 4 && address_bytes != 8))
        return;
    cursor_seek(&set, roundup(length_bytes + set.position, 2 * address_bytes) - length_bytes);
    VEC_PUSH(&index->listed, unit);
    while (cursor_left(&set)) {
        uint64_t start = debug_take_number(&set, address_bytes);
        uint64_t end = start + debug_take_number(&set, address_bytes);

        if (debug_is_discarded(start))
            continue;
        SOURCE_BATCH_FOR_RANGE(place, batch, start, end)
        {
            if (!place->unit)
                place->unit = unit + 1;
        }
    }
}

void unit_index_read(const struct elf_file *file, struct source_batch *batch,
                     struct unit_index *index)
{
    AUTO_BYTES struct bytes aranges = {0};

    /* Without the section, the units themselves tell. */
    error_free(compressed_section_read(file, debug_section_find(file, "aranges", ""),
                                       ARANGES_MAX_BYTES, &aranges));
    for (struct cursor section = cursor_over(bytes_span(&aranges)); cursor_left(&section);)
        read_set(&section, batch, index);
    index->is_complete = true;
    for (size_t i = 0; i < batch->addresses->len; i++) {
        if (batch->places[i].unit)
            VEC_PUSH(&index->wanted, batch->places[i].unit - 1);
        else
            index->is_complete = false;
    }
    u64_list_sort_unique(&index->listed);
    u64_list_sort_unique(&index->wanted);
}

void unit_index_free(struct unit_index *index)
{
    VEC_FREE(&index->listed);
    VEC_FREE(&index->wanted);
}

static bool has(const struct u64_list *list, uint64_t value)
{
    size_t i = u64_list_lower_bound(list, value);

    return i < list->len && list->items[i] == value;
}

bool unit_index_needs(const struct unit_index *index, uint64_t offset)
{
    return has(&index->wanted, offset) || (!index->is_complete && !has(&index->listed, offset));
}

bool unit_index_inflate(const struct unit_index *index, const struct elf_file *file,
                        struct debug_image *image)
{
    AUTO_SECTION_READER struct section_reader reader =
        section_reader_open(file, debug_section_find(file, "info", ""));
    uint8_t *info =
        reader.method ? debug_image_reserve(image, DEBUG_INFO, reader.size_bytes) : NULL;
    uint64_t last = index->is_complete && index->wanted.len
                        ? index->wanted.items[index->wanted.len - 1]
                        : UINT64_MAX;
    uint64_t kept_end = 0;
    uint8_t head[LENGTH_MAX_BYTES];

    if (!info)
        return false;
    for (uint64_t at = 0; at <= last && section_reader_read(&reader, at, head, sizeof(head));) {
        struct cursor cursor = cursor_over((struct span){head, sizeof(head)});
        unsigned offset_bytes;
        uint64_t length = debug_take_length(&cursor, &offset_bytes);
        uint64_t len = length + cursor.position;

        if (length > reader.size_bytes || len < sizeof(head) || len > reader.size_bytes - at)
            break;
        if (unit_index_needs(index, at)) {
            struct empty_unit gap = {at - kept_end - sizeof(gap.length), 4, 0, 8, 0};

            if (!section_reader_read(&reader, at + sizeof(head), info + at + sizeof(head),
                                     len - sizeof(head)))
                break;
            memcpy(info + at, head, sizeof(head));
            if (at > kept_end)
                memcpy(info + kept_end, &gap, sizeof(gap));
            kept_end = at + len;
        }
        at += len;
    }
    image->sections[DEBUG_INFO].len = kept_end;
    return true;
}

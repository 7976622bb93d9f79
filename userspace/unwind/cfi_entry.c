#include "unwind/cfi_entry.h"

#include <dwarf.h>

#define FORMAT_MASK 0x0f
#define LENGTH_MAX_BYTES 12

struct entry {
    struct cursor body; /* from the ID on, and past it */
    uint64_t body_position;
    uint64_t id;
    bool is_cie;
};

static uint64_t read_number(struct cursor *cursor, uint8_t encoding)
{
    switch (encoding & FORMAT_MASK) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_signed:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return cursor_u64(cursor);
    case DW_EH_PE_uleb128:
        return cursor_uleb128(cursor);
    case DW_EH_PE_sleb128:
        return (uint64_t)cursor_sleb128(cursor);
    case DW_EH_PE_udata2:
        return cursor_u16(cursor);
    case DW_EH_PE_sdata2:
        return (uint64_t)(int16_t)cursor_u16(cursor);
    case DW_EH_PE_udata4:
        return cursor_u32(cursor);
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)cursor_u32(cursor);
    default:
        cursor_fail(cursor);
        return 0;
    }
}

uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding, uint64_t address)
{
    uint64_t here = address + cursor->position;

    switch (encoding & ~FORMAT_MASK) {
    case DW_EH_PE_absptr:
        return read_number(cursor, encoding);
    case DW_EH_PE_pcrel:
        return here + read_number(cursor, encoding);
    case DW_EH_PE_aligned:
        cursor_span(cursor, -here % sizeof(uint64_t));
        return cursor_u64(cursor);
    default:
        cursor_fail(cursor);
        return 0;
    }
}

/* Gives CFI_FDE for any entry that could be read. */
static enum cfi_entry_kind read_entry(struct cfi_window *window, bool is_debug_frame,
                                      uint64_t *position, struct entry *entry)
{
    if (*position == window->bytes->size_bytes)
        return CFI_END;

    struct cursor header = cursor_over(cfi_window_read(window, *position, LENGTH_MAX_BYTES));
    uint64_t len = cursor_u32(&header);
    bool is_wide = len == UINT32_MAX;

    if (is_wide)
        len = cursor_u64(&header);
    entry->body_position = *position + header.position;
    if (header.failed || len > window->bytes->size_bytes - entry->body_position)
        return CFI_BAD_LENGTH;
    *position = entry->body_position + len;
    if (!len)
        return CFI_END;
    if (len > CFI_ENTRY_MAX_BYTES)
        return CFI_BAD_ENTRY;
    entry->body = cursor_over(cfi_window_read(window, entry->body_position, len));
    if (entry->body.len != len)
        return CFI_BAD_LENGTH;
    /* The LSB keeps this field of .eh_frame at four bytes after any length. */
    entry->id = is_wide && is_debug_frame ? cursor_u64(&entry->body) : cursor_u32(&entry->body);
    entry->is_cie = entry->id == (!is_debug_frame ? 0 : is_wide ? UINT64_MAX : UINT32_MAX);
    return entry->body.failed ? CFI_BAD_ENTRY : CFI_FDE;
}

static bool read_augmentation(const char *letters, struct cursor data, uint64_t address,
                              struct cie *cie)
{
    for (; *letters; letters++) {
        uint8_t encoding;

        switch (*letters) {
        case 'R':
            cie->pointer_encoding = cursor_u8(&data);
            break;
        case 'L':
            cursor_u8(&data);
            break;
        case 'P':
            encoding = cursor_u8(&data);
            if (encoding == DW_EH_PE_aligned)
                cfi_read_pointer(&data, encoding, address);
            else if (encoding != DW_EH_PE_omit)
                read_number(&data, encoding);
            break;
        case 'S':
        case 'B':
        case 'G':
            break;
        default: /* its data has an unknown size, which matters only if we need what follows */
            return !data.failed && !strchr(letters, 'R');
        }
    }
    return !data.failed;
}

static bool parse_cie(struct cursor body, uint64_t address, struct cie *cie)
{
    uint8_t version = cursor_u8(&body);
    const char *augmentation = cursor_string(&body);

    if (version != 1 && version != 3 && version != 4)
        return false;
    if (version == 4) {
        uint8_t address_bytes = cursor_u8(&body);
        uint8_t segment_selector_bytes = cursor_u8(&body);

        if (address_bytes != sizeof(uint64_t) || segment_selector_bytes)
            return false;
    }
    cie->code_alignment = cursor_uleb128(&body);
    cie->data_alignment = cursor_sleb128(&body);
    cie->return_address_column = version == 1 ? cursor_u8(&body) : cursor_uleb128(&body);
    cie->has_augmentation_data = augmentation[0] == 'z';
    if (cie->has_augmentation_data) {
        struct span data = cursor_span(&body, cursor_uleb128(&body));

        if (!read_augmentation(augmentation + 1, cursor_over(data),
                               address + body.position - data.len, cie))
            return false;
    } else if (augmentation[0] && strcmp(augmentation, "S") != 0) {
        return false;
    }
    cie->instruction_bytes = cursor_left(&body);
    if (cie->instruction_bytes > sizeof(cie->instructions))
        return false;
    cursor_read(&body, cie->instructions, cie->instruction_bytes);
    return !body.failed;
}

static const struct cie *find_cie(struct cfi_reader *reader, uint64_t position)
{
    const struct cfi_bytes *bytes = reader->cies.bytes;
    struct entry entry;

    if (position >= bytes->size_bytes)
        return NULL;
    for (size_t i = 0; i < CIE_CACHE_SIZE; i++) {
        if (reader->cache[i].position == position + 1)
            return &reader->cache[i];
    }

    struct cie cie = {.position = position + 1, .pointer_encoding = DW_EH_PE_absptr};
    struct cie *slot = &reader->cache[reader->next_slot++ % CIE_CACHE_SIZE];

    if (read_entry(&reader->cies, reader->is_debug_frame, &position, &entry) != CFI_FDE ||
        !entry.is_cie || !parse_cie(entry.body, bytes->address + entry.body_position, &cie))
        return NULL;
    *slot = cie;
    return slot;
}

enum cfi_entry_kind cfi_reader_next(struct cfi_reader *reader, uint64_t *position, struct fde *fde)
{
    struct entry entry;
    enum cfi_entry_kind kind =
        read_entry(&reader->entries, reader->is_debug_frame, position, &entry);

    if (kind != CFI_FDE)
        return kind;
    if (entry.is_cie)
        return CFI_CIE;

    uint64_t address = reader->entries.bytes->address + entry.body_position;
    struct cursor *body = &entry.body;

    fde->cie = find_cie(reader, reader->is_debug_frame ? entry.id : entry.body_position - entry.id);
    if (!fde->cie)
        return CFI_BAD_ENTRY;
    fde->start = cfi_read_pointer(body, fde->cie->pointer_encoding, address);
    if (__builtin_add_overflow(fde->start, read_number(body, fde->cie->pointer_encoding),
                               &fde->end))
        fde->end = fde->start; /* lld gives discarded code the address -1 */
    if (fde->cie->has_augmentation_data)
        cursor_span(body, cursor_uleb128(body));
    fde->instructions_address = address + body->position;
    fde->instructions = cursor_span(body, cursor_left(body));
    return body->failed ? CFI_BAD_ENTRY : CFI_FDE;
}

void cfi_reader_free(struct cfi_reader *reader)
{
    cfi_window_free(&reader->entries);
    cfi_window_free(&reader->cies);
}

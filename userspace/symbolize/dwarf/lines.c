#include "symbolize/dwarf/lines.h"

#include <dwarf.h>

#define TABLE_MAX_BYTES (128 * MIB)
#define TABLE_MAX_FILES 1000000
#define LENGTH_MAX_BYTES 12

struct header {
    struct cursor cursor;
    const struct debug_image *image;
    unsigned offset_bytes;
};

struct row {
    uint64_t address;
    uint64_t file;
    uint32_t line;
    uint32_t column;
    uint32_t discriminator;
};

enum effect {
    NO_ROW,
    ROW,
    LAST_ROW
};

static const char *take_string_at(struct header *header, enum debug_section id)
{
    struct cursor strings = cursor_over(header->image->sections[id]);

    cursor_seek(&strings, debug_take_number(&header->cursor, header->offset_bytes));
    return cursor_string(&strings);
}

static uint64_t take_value(struct header *header, uint64_t form, const char **text)
{
    struct cursor *cursor = &header->cursor;

    switch (form) {
    case DW_FORM_string:
        *text = cursor_string(cursor);
        return 0;
    case DW_FORM_strp:
    case DW_FORM_line_strp:
        *text = take_string_at(header, form == DW_FORM_strp ? DEBUG_STR : DEBUG_LINE_STR);
        return 0;
    case DW_FORM_udata:
        return cursor_uleb128(cursor);
    case DW_FORM_data1:
        return cursor_u8(cursor);
    case DW_FORM_data2:
        return cursor_u16(cursor);
    case DW_FORM_data4:
        return cursor_u32(cursor);
    case DW_FORM_data8:
        return cursor_u64(cursor);
    case DW_FORM_data16:
    case DW_FORM_block:
        cursor_span(cursor, form == DW_FORM_block ? cursor_uleb128(cursor) : 16);
        return 0;
    default:
        cursor_fail(cursor);
        return 0;
    }
}

static void take_version_5_list(struct header *header, struct line_files *out)
{
    struct cursor *cursor = &header->cursor;
    unsigned field_count = cursor_u8(cursor);
    struct cursor first_field = *cursor;

    for (unsigned i = 0; i < 2 * field_count; i++)
        cursor_uleb128(cursor);

    uint64_t count = cursor_uleb128(cursor);

    if (count > TABLE_MAX_FILES)
        cursor_fail(cursor);
    while (count-- && !cursor->failed) {
        struct cursor fields = first_field;
        struct line_file file = {.name = ""};

        for (unsigned i = 0; i < field_count; i++) {
            const char *text = "";
            uint64_t content = cursor_uleb128(&fields);
            uint64_t number = take_value(header, cursor_uleb128(&fields), &text);

            if (content == DW_LNCT_path)
                file.name = text;
            else if (content == DW_LNCT_directory_index)
                file.folder = number;
        }
        VEC_PUSH(out, file);
    }
}

static void take_older_list(struct cursor *cursor, bool are_files, struct line_files *out)
{
    VEC_PUSH(out, (struct line_file){.name = ""});
    for (const char *name; out->len < TABLE_MAX_FILES && *(name = cursor_string(cursor));) {
        struct line_file file = {.name = name};

        if (are_files) {
            file.folder = cursor_uleb128(cursor);
            cursor_uleb128(cursor); /* time */
            cursor_uleb128(cursor); /* size */
        }
        VEC_PUSH(out, file);
    }
}

static bool parse_header(struct header *header, struct line_table *table)
{
    struct cursor *cursor = &header->cursor;
    unsigned version = cursor_u16(cursor);

    if (version >= 5)
        cursor_u16(cursor); /* the sizes of addresses and segments */

    uint64_t header_bytes = debug_take_number(cursor, header->offset_bytes);
    struct cursor program = *cursor;

    cursor_span(&program, header_bytes);
    table->instruction_bytes = cursor_u8(cursor);
    cursor_span(cursor, version >= 4 ? 2 : 1); /* operations in an instruction; is_stmt */
    table->line_base = (int8_t)cursor_u8(cursor);
    table->line_range = cursor_u8(cursor);
    table->opcode_base = cursor_u8(cursor);
    table->operand_counts = cursor_span(cursor, (uint64_t)table->opcode_base - 1);
    if (version >= 5) {
        take_version_5_list(header, &table->folders);
        take_version_5_list(header, &table->files);
    } else {
        take_older_list(cursor, false, &table->folders);
        take_older_list(cursor, true, &table->files);
    }
    if (cursor->failed || program.failed || !table->line_range || version < 2 || version > 5)
        return false;
    table->program = program;
    return true;
}

bool line_table_read(struct section_reader *section, const struct debug_image *image,
                     Dwarf_Die *unit, struct line_table *table)
{
    struct header header = {.image = image};
    uint8_t head[LENGTH_MAX_BYTES];
    Dwarf_Attribute attribute;
    Dwarf_Word offset;

    table->build_folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)) ?: "";
    if (!dwarf_attr(unit, DW_AT_stmt_list, &attribute))
        return true;

    /* dwarf_formudata() would check the offset against a section that libdw does not have. */
    if (attribute.form == DW_FORM_sec_offset || attribute.form == DW_FORM_data4) {
        uint8_t offset_bytes = 4;

        dwarf_cu_info(unit->cu, NULL, NULL, NULL, NULL, NULL, NULL, &offset_bytes);
        attribute.form = offset_bytes == 8 ? DW_FORM_data8 : DW_FORM_data4;
    }
    attribute.code = DW_AT_const_value;
    if (dwarf_formudata(&attribute, &offset) ||
        !section_reader_read(section, offset, head, sizeof(head)))
        return false;
    header.cursor = cursor_over((struct span){head, sizeof(head)});

    uint64_t length = debug_take_length(&header.cursor, &header.offset_bytes);
    size_t start = header.cursor.position;

    if (length > TABLE_MAX_BYTES || length < sizeof(head))
        return false;
    VEC_RESERVE(&table->contents, start + length);
    memcpy(table->contents.items, head, sizeof(head));
    if (!section_reader_read(section, offset + sizeof(head), table->contents.items + sizeof(head),
                             start + length - sizeof(head)))
        return false;
    header.cursor = cursor_over((struct span){table->contents.items + start, length});
    return parse_header(&header, table);
}

void line_table_free(struct line_table *table)
{
    VEC_FREE(&table->contents);
    VEC_FREE(&table->folders);
    VEC_FREE(&table->files);
}

static char *join(const char *folder, const char *name)
{
    bool stands_alone = name[0] == '/' || !folder[0];

    return xasprintf("%.*s%s%.*s", stands_alone ? 0 : ELF_NAME_MAX_BYTES, folder,
                     stands_alone || folder[strlen(folder) - 1] == '/' ? "" : "/",
                     ELF_NAME_MAX_BYTES, name);
}

const char *line_table_path(struct line_table *table, uint64_t number, struct source_batch *batch)
{
    if (number >= table->files.len || !table->files.items[number].name[0])
        return NULL;

    struct line_file *file = &table->files.items[number];

    if (!file->path) {
        const char *folder =
            file->folder < table->folders.len ? table->folders.items[file->folder].name : "";
        AUTO_FREE char *inner = join(folder, file->name);
        /* From DWARF 5 on, folder 0 is the build folder itself, which may be relative. */
        AUTO_FREE char *path = join(!file->folder && folder[0] ? "" : table->build_folder, inner);

        file->path = source_batch_keep(batch, path);
    }
    return file->path;
}

static enum effect step_extended(struct cursor *program, struct row *row)
{
    struct cursor operands = cursor_over(cursor_span(program, cursor_uleb128(program)));
    unsigned opcode = cursor_u8(&operands);

    if (opcode == DW_LNE_set_address)
        row->address = debug_take_number(&operands, cursor_left(&operands));
    else if (opcode == DW_LNE_set_discriminator)
        row->discriminator = cursor_uleb128(&operands);
    return opcode == DW_LNE_end_sequence ? LAST_ROW : NO_ROW;
}

static enum effect step(struct line_table *table, struct row *row)
{
    struct cursor *program = &table->program;
    unsigned opcode = cursor_u8(program);

    if (opcode >= table->opcode_base) {
        opcode -= table->opcode_base;
        row->address += opcode / table->line_range * table->instruction_bytes;
        row->line += table->line_base + opcode % table->line_range;
        return ROW;
    }
    switch (opcode) {
    case 0:
        return step_extended(program, row);
    case DW_LNS_copy:
        return ROW;
    case DW_LNS_advance_pc:
        row->address += cursor_uleb128(program) * table->instruction_bytes;
        break;
    case DW_LNS_advance_line:
        row->line += (uint32_t)cursor_sleb128(program);
        break;
    case DW_LNS_set_file:
        row->file = cursor_uleb128(program);
        break;
    case DW_LNS_set_column:
        row->column = cursor_uleb128(program);
        break;
    case DW_LNS_const_add_pc:
        row->address +=
            (UINT8_MAX - table->opcode_base) / table->line_range * table->instruction_bytes;
        break;
    case DW_LNS_fixed_advance_pc:
        row->address += cursor_u16(program);
        break;
    default:
        for (unsigned left = table->operand_counts.data[opcode - 1]; left > 0; left--)
            cursor_uleb128(program);
    }
    return NO_ROW;
}

void line_table_run(struct line_table *table, uint64_t unit, struct source_batch *batch)
{
    const struct u64_list *addresses = batch->addresses;
    const struct row initial = {.file = 1, .line = 1};
    struct row row = initial, previous = initial;
    bool in_sequence = false;
    size_t next = 0;

    while (cursor_left(&table->program)) {
        enum effect effect = step(table, &row);

        if (effect == NO_ROW)
            continue;
        if (!in_sequence)
            next = debug_is_discarded(row.address) ? addresses->len
                                                   : u64_list_lower_bound(addresses, row.address);
        for (; next < addresses->len && addresses->items[next] < row.address; next++) {
            struct source_place *place = &batch->places[next];

            if (place->unit == unit && !place->position.file)
                place->position = (struct source_position){
                    line_table_path(table, previous.file, batch), previous.line, previous.column,
                    previous.discriminator};
        }
        previous = row;
        row.discriminator = 0;
        in_sequence = effect == ROW;
        if (!in_sequence)
            row = initial;
    }
}

#include "runtime/hotspot/tables.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/symbols.h"

#define CACHED_PAGES 64
#define TABLE_MAX_ROWS 8192
#define ROW_MAX_BYTES 256

#define TABLE_SYMBOLS(X)                                                                           \
    X(STRUCTS, "gHotSpotVMStructs")                                                                \
    X(STRUCT_STRIDE, "gHotSpotVMStructEntryArrayStride")                                           \
    X(STRUCT_OWNER, "gHotSpotVMStructEntryTypeNameOffset")                                         \
    X(STRUCT_NAME, "gHotSpotVMStructEntryFieldNameOffset")                                         \
    X(STRUCT_IS_STATIC, "gHotSpotVMStructEntryIsStaticOffset")                                     \
    X(STRUCT_OFFSET, "gHotSpotVMStructEntryOffsetOffset")                                          \
    X(STRUCT_ADDRESS, "gHotSpotVMStructEntryAddressOffset")                                        \
    X(TYPES, "gHotSpotVMTypes")                                                                    \
    X(TYPE_STRIDE, "gHotSpotVMTypeEntryArrayStride")                                               \
    X(TYPE_NAME, "gHotSpotVMTypeEntryTypeNameOffset")                                              \
    X(TYPE_SIZE, "gHotSpotVMTypeEntrySizeOffset")                                                  \
    X(CONSTANTS, "gHotSpotVMIntConstants")                                                         \
    X(CONSTANT_STRIDE, "gHotSpotVMIntConstantEntryArrayStride")                                    \
    X(CONSTANT_NAME, "gHotSpotVMIntConstantEntryNameOffset")                                       \
    X(CONSTANT_VALUE, "gHotSpotVMIntConstantEntryValueOffset")                                     \
    X(STRUCT_TYPE, "gHotSpotVMStructEntryTypeStringOffset")                                        \
    X(STUB_LIST, "_ZN12StubCodeDesc5_listE") /* only where the library is not stripped */

enum table_symbol {
#define X(id, name) id,
    TABLE_SYMBOLS(X)
#undef X
    TABLE_SYMBOL_COUNT
};

static const struct {
    const char *owners;
    const char *names;
    uint8_t bytes;
} wanted[VM_VALUE_COUNT] = {
#define X(id, owner, name, bytes) {owner, name, bytes},
    VM_VALUES(X)
#undef X
};

/* Rows and their strings lie close together, so a few pages serve thousands of small reads. */
struct reader {
    struct target_memory *memory;
    uint64_t symbols[TABLE_SYMBOL_COUNT]; /* their values */
    struct {
        uint64_t address;
        uint8_t bytes[ARCH_PAGE_BYTES];
    } pages[CACHED_PAGES];
    char types[VM_SIZE_OF_BLOCK][VM_NAME_BYTES]; /* of the fields */
    size_t page_count;
    size_t last_page;
};

static const uint8_t *page_at(struct reader *reader, uint64_t address)
{
    size_t slot = reader->last_page;

    if (!address)
        return NULL;
    for (size_t i = 0; i < CACHED_PAGES; i++, slot = (slot + 1) % CACHED_PAGES) {
        if (reader->pages[slot].address == address) {
            reader->last_page = slot;
            return reader->pages[slot].bytes;
        }
    }
    slot = reader->page_count++ % CACHED_PAGES;
    reader->pages[slot].address = 0;
    if (!target_read(reader->memory, address, reader->pages[slot].bytes, ARCH_PAGE_BYTES))
        return NULL;
    reader->pages[slot].address = address;
    return reader->pages[slot].bytes;
}

/* An aligned number, or 0. */
static uint64_t read_number(struct reader *reader, uint64_t address, size_t bytes)
{
    const uint8_t *page =
        address % bytes ? NULL : page_at(reader, address - address % ARCH_PAGE_BYTES);
    uint64_t value = 0;

    if (page)
        memcpy(&value, page + address % ARCH_PAGE_BYTES, bytes);
    return value;
}

/* A name that is unreadable or too long becomes "". */
static void read_name(struct reader *reader, uint64_t address, char out[VM_NAME_BYTES])
{
    const uint8_t *page = NULL;

    for (size_t i = 0; i < VM_NAME_BYTES; i++, address++) {
        if (!page || address % ARCH_PAGE_BYTES == 0)
            page = page_at(reader, address - address % ARCH_PAGE_BYTES);
        if (!page)
            break;
        out[i] = (char)page[address % ARCH_PAGE_BYTES];
        if (!out[i])
            return;
    }
    out[0] = '\0';
}

static bool is_among(const char *name, const char *choices)
{
    size_t len = strlen(name);

    for (const char *at = choices; len && at; at = strchr(at, '|')) {
        at += *at == '|';
        if (*at == *name && !strncmp(at, name, len) && (!at[len] || at[len] == '|'))
            return true;
    }
    return false;
}

/* The address of a row, or 0 past the table's end. */
static uint64_t row_at(struct reader *reader, enum table_symbol table, enum table_symbol stride,
                       enum table_symbol name, size_t index)
{
    const uint64_t *symbols = reader->symbols;
    uint64_t row = symbols[table] + index * symbols[stride];

    if (!symbols[table] || !symbols[stride] || symbols[stride] > ROW_MAX_BYTES ||
        index >= TABLE_MAX_ROWS)
        return 0;
    return read_number(reader, row + symbols[name], 8) ? row : 0;
}

static void read_fields(struct reader *reader, struct vm_tables *out)
{
    const uint64_t *at = reader->symbols;
    uint64_t row;
    uint64_t last_owner = 0;
    bool is_candidate[VM_SIZE_OF_BLOCK] = {0};
    bool has_candidate = false;
    bool is_stub = false;
    char name[VM_NAME_BYTES];

    for (size_t i = 0; (row = row_at(reader, STRUCTS, STRUCT_STRIDE, STRUCT_OWNER, i)); i++) {
        uint64_t owner = read_number(reader, row + at[STRUCT_OWNER], 8);

        if (owner != last_owner) {
            read_name(reader, last_owner = owner, name);
            is_stub = !strcmp(name, "StubRoutines");
            has_candidate = false;
            for (size_t id = 0; id < ARRAY_LEN(is_candidate); id++) {
                is_candidate[id] = is_among(name, wanted[id].owners);
                has_candidate |= is_candidate[id];
            }
        }
        if (!has_candidate && !is_stub)
            continue;

        uint64_t text = read_number(reader, row + at[STRUCT_NAME], 8);
        bool is_static = read_number(reader, row + at[STRUCT_IS_STATIC], 4);
        uint64_t value =
            read_number(reader, row + at[is_static ? STRUCT_ADDRESS : STRUCT_OFFSET], 8);

        if (is_stub && is_static && out->stub_count < VM_MAX_STUBS)
            out->stubs[out->stub_count++] = (struct vm_stub){value, text};
        if (!has_candidate)
            continue;
        read_name(reader, text, name);
        for (size_t id = 0; id < ARRAY_LEN(is_candidate); id++) {
            if (is_candidate[id] && is_among(name, wanted[id].names)) {
                out->values[id] = value;
                read_name(reader, read_number(reader, row + at[STRUCT_TYPE], 8), reader->types[id]);
            }
        }
    }
}

/* The table of types leaves out pointers. */
static void read_widths(struct reader *reader, struct vm_tables *out)
{
    const uint64_t *at = reader->symbols;
    uint64_t row;
    char name[VM_NAME_BYTES];

    for (size_t id = 0; id < VM_SIZE_OF_BLOCK; id++)
        out->widths[id] = strcmp(strrchr(reader->types[id], '*') ?: "", "*") ? 0 : sizeof(uint64_t);
    for (size_t i = 0; (row = row_at(reader, TYPES, TYPE_STRIDE, TYPE_NAME, i)); i++) {
        read_name(reader, read_number(reader, row + at[TYPE_NAME], 8), name);
        for (size_t id = 0; *name && id < VM_SIZE_OF_BLOCK; id++) {
            if (!strcmp(name, reader->types[id]))
                out->widths[id] =
                    (uint8_t)MIN(read_number(reader, row + at[TYPE_SIZE], 8), UINT8_MAX);
        }
    }
}

struct number_table {
    enum table_symbol table, stride, name, value;
    size_t value_bytes;
    enum vm_value first, end;
};

static void read_numbers(struct reader *reader, struct number_table table, struct vm_tables *out)
{
    size_t missing = table.end - table.first;
    uint64_t row;
    char name[VM_NAME_BYTES];

    for (size_t i = 0; missing && (row = row_at(reader, table.table, table.stride, table.name, i));
         i++) {
        read_name(reader, read_number(reader, row + reader->symbols[table.name], 8), name);
        for (size_t id = table.first; id < table.end; id++) {
            if (out->values[id] == VM_ABSENT && is_among(name, wanted[id].owners)) {
                out->values[id] =
                    read_number(reader, row + reader->symbols[table.value], table.value_bytes);
                missing--;
            }
        }
    }
}

bool vm_tables_inspect(const struct elf_file *file, uint64_t *facts)
{
    struct wanted_symbol symbols[] = {
#define X(id, text) {.name = (text)},
        TABLE_SYMBOLS(X)
#undef X
    };

    runtime_find_symbols(file, symbols, ARRAY_LEN(symbols));
    for (size_t i = 0; i < ARRAY_LEN(symbols); i++) {
        if (!symbols[i].is_found && i != STUB_LIST)
            return false;
        facts[i] = symbols[i].is_found ? symbols[i].address : 0;
    }
    return true;
}

void vm_tables_read(const struct runtime_target *target, struct vm_tables *out)
{
    AUTO_FREE struct reader *reader = xcalloc(1, sizeof(*reader));
    const uint64_t *facts = target->file->facts;

    reader->memory = target->memory;
    for (size_t i = 0; i < STUB_LIST; i++)
        reader->symbols[i] = read_number(reader, facts[i] + target->load_bias, 8);
    memset(out->values, 0xff, sizeof(out->values));
    out->stub_count = 0;
    read_fields(reader, out);
    read_widths(reader, out);
    read_numbers(reader,
                 (struct number_table){TYPES, TYPE_STRIDE, TYPE_NAME, TYPE_SIZE, 8,
                                       VM_SIZE_OF_BLOCK, VM_HAS_LINES},
                 out);
    read_numbers(reader,
                 (struct number_table){CONSTANTS, CONSTANT_STRIDE, CONSTANT_NAME, CONSTANT_VALUE, 4,
                                       VM_HAS_LINES, VM_VALUE_COUNT},
                 out);
    out->stub_list = facts[STUB_LIST] ? facts[STUB_LIST] + target->load_bias : 0;
}

uint32_t vm_tables_switches(const struct vm_tables *tables, struct target_memory *memory)
{
    static const char *const switches[] = {
#define X(id, names) names,
        VM_SWITCHES(X)
#undef X
    };
    AUTO_FREE struct reader *reader = xcalloc(1, sizeof(*reader));
    const uint64_t *values = tables->values;
    char found[VM_NAME_BYTES];
    uint32_t bits = 0;

    reader->memory = memory;

    uint64_t flag = read_number(reader, values[VM_FLAGS], 8);
    uint64_t count = MIN(read_number(reader, values[VM_FLAG_COUNT], 8), TABLE_MAX_ROWS);

    for (; count; count--, flag += values[VM_SIZE_OF_FLAG]) {
        read_name(reader, read_number(reader, flag + values[VM_FLAG_NAME], 8), found);
        for (size_t id = 0; id < ARRAY_LEN(switches); id++) {
            if (is_among(found, switches[id]) &&
                read_number(reader, read_number(reader, flag + values[VM_FLAG_ADDRESS], 8), 1) == 1)
                bits |= 1U << id;
        }
    }
    return bits;
}

enum vm_form vm_tables_form(const struct vm_tables *tables)
{
    if (tables->values[VM_ONLY_HEAP] != VM_ABSENT)
        return VM_FORM_8;
    return tables->values[VM_NMETHOD_IMMUTABLE_DATA] == VM_ABSENT ? VM_FORM_11 : VM_FORM_25;
}

bool vm_tables_have(const struct vm_tables *tables, enum vm_value id)
{
    return tables->values[id] != VM_ABSENT && tables->widths[id] >= wanted[id].bytes;
}

struct error *vm_tables_check(const struct vm_tables *tables)
{
    static const uint8_t forms_with[VM_VALUE_COUNT] = {
        [VM_ONLY_HEAP] = VM_FORM_8,
        [VM_HAS_STARTED] = VM_FORM_8,
        [VM_HEAPS] = VM_FORM_11 | VM_FORM_25,
        [VM_CODE_LOW] = VM_FORM_11 | VM_FORM_25,
        [VM_CODE_HIGH] = VM_FORM_11 | VM_FORM_25,
        [VM_BLOB_CODE_BEGIN] = VM_FORM_11,
        [VM_BLOB_CODE_OFFSET] = VM_FORM_8 | VM_FORM_25,
        [VM_BLOB_MUTABLE_DATA] = VM_FORM_25,
        [VM_BLOB_RELOCATION_SIZE] = VM_FORM_25,
        [VM_NMETHOD_VERIFIED_ENTRY] = VM_FORM_8 | VM_FORM_11,
        [VM_NMETHOD_VERIFIED_OFFSET] = VM_FORM_25,
        [VM_NMETHOD_SCOPES_BEGIN] = VM_FORM_11,
        [VM_NMETHOD_SCOPES_OFFSET] = VM_FORM_8 | VM_FORM_25,
        [VM_NMETHOD_METADATA] = VM_FORM_8 | VM_FORM_11,
        [VM_NMETHOD_DEPENDENCIES] = VM_FORM_8 | VM_FORM_11,
        [VM_NMETHOD_IMMUTABLE_DATA] = VM_FORM_25,
    };
    enum vm_form form = vm_tables_form(tables);
    bool is_spare[VM_VALUE_COUNT] = {
#define X(id, owner, name, bytes) [VM_##id] = !(forms_with[VM_##id] & form),
        VM_FORM_FIELDS(X)
#undef X
#define X(id, owner, name, bytes) [VM_##id] = true,
            VM_ANCHOR_FIELDS(X) VM_CHUNK_FIELDS(X)
#undef X
    };

    is_spare[tables->values[VM_POOL_SOURCE] == VM_ABSENT ? VM_POOL_SOURCE : VM_CLASS_SOURCE] = true;
    for (size_t id = 0; id < VM_VALUE_COUNT; id++) {
        const char *owner = wanted[id].owners;
        const char *name = wanted[id].names;

        if (tables->values[id] == VM_ABSENT && !is_spare[id])
            return error_new("its tables do not describe %.*s%s%.*s", (int)strcspn(owner, "|"),
                             owner, *name ? "::" : "", (int)strcspn(name, "|"), name);
        if (tables->values[id] != VM_ABSENT && !is_spare[id] &&
            tables->widths[id] < wanted[id].bytes)
            return error_new("its %.*s::%.*s has %u bytes, not %u", (int)strcspn(owner, "|"), owner,
                             (int)strcspn(name, "|"), name, tables->widths[id], wanted[id].bytes);
    }
    return NULL;
}

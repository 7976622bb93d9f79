#include "elf/go_records.h"

#include <sys/param.h>

#define ABSENT UINT32_MAX
#define RECORD_ALIGNMENT 8

/* From the runtime's internal/abi/symtab.go. */
#define VALUES_OF_INLINE_INDEXES 2
#define DATA_OF_INLINE_TREE 3

/* A segment may begin or end inside the page. */
static void load_page(const struct elf_file *file, uint64_t address, uint8_t *page)
{
    memset(page, 0, GO_PAGE_BYTES);
    VEC_FOR_EACH(segment, &file->segments) {
        uint64_t from = MAX(address, segment->p_vaddr);
        uint64_t to = MIN(address + GO_PAGE_BYTES, segment->p_vaddr + segment->p_filesz);

        if (segment->p_type == PT_LOAD && from < to)
            elf_file_read(file, segment->p_offset + (from - segment->p_vaddr),
                          page + (from - address), to - from);
    }
}

static uint8_t byte_at(struct go_table *table, uint64_t address)
{
    uint64_t number = address / GO_PAGE_BYTES;
    size_t slot = number % GO_PAGE_SLOTS;

    if (table->page_numbers[slot] != number + 1) {
        load_page(table->file, number * GO_PAGE_BYTES, table->pages[slot]);
        table->page_numbers[slot] = number + 1;
    }
    return table->pages[slot][address % GO_PAGE_BYTES];
}

void go_table_read(struct go_table *table, uint64_t address, void *out, size_t len)
{
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)out)[i] = byte_at(table, address + i);
}

static uint32_t word_at(struct go_table *table, uint64_t address, uint64_t index)
{
    uint32_t word;

    go_table_read(table, address + index * sizeof(word), &word, sizeof(word));
    return word;
}

#define PART(table, part) ((table)->module.header_address + (table)->module.header.part##_offset)

static bool is_since_1_20(const struct go_table *table)
{
    return table->module.header.magic == GO_MAGIC_1_20;
}

/* The list has pairs of a start and a record's offset, and one more start at its end. */
static uint64_t function_start(struct go_table *table, uint64_t index)
{
    return table->module.text_address + word_at(table, PART(table, functions), 2 * index);
}

uint32_t go_table_search(struct go_table *table, uint64_t address)
{
    uint64_t low = 0;

    for (uint64_t high = table->module.header.function_count; high - low > 1;) {
        uint64_t middle = (low + high) / 2;

        if (function_start(table, middle) <= address)
            low = middle;
        else
            high = middle;
    }
    return (uint32_t)low;
}

/* Strings lie end to end, so one begins only after a zero byte. */
static bool starts_string(struct go_table *table, uint64_t strings, uint64_t end, uint32_t offset)
{
    return offset < end - strings && (!offset || !byte_at(table, strings + offset - 1));
}

static bool starts_name(struct go_table *table, uint32_t name)
{
    return starts_string(table, PART(table, names), PART(table, units), name);
}

static uint64_t record_address(struct go_table *table, uint64_t index)
{
    return PART(table, functions) + word_at(table, PART(table, functions), 2 * index + 1);
}

bool go_table_is_named(struct go_table *table, uint32_t index, const char *name)
{
    uint64_t address = PART(table, names) + word_at(table, record_address(table, index), 1);

    /* Names differ soonest from their ends. */
    for (size_t i = strlen(name) + 1; i--;) {
        if (byte_at(table, address + i) != (uint8_t)name[i])
            return false;
    }
    return true;
}

bool go_table_is_assembly_source(struct go_table *table, const struct go_function *function)
{
    char name[ELF_NAME_MAX_BYTES];

    go_table_filename(table, function,
                      go_value_at(table, function, function->files, function->start), name);
    return !strcmp(strrchr(name, '.') ?: "", ".s");
}

static void hide_lost_parts(struct go_table *table, struct go_function *function)
{
    /* Compiled code has no flags. */
    if (table->lost_parts & GO_FLAGS)
        function->flags =
            go_table_is_assembly_source(table, function) ? GO_ASSEMBLY | GO_UNKNOWN_FRAME : 0;
    if (table->lost_parts & GO_FRAME_SIZES)
        function->flags |= GO_UNKNOWN_FRAME;
    if (table->lost_parts & GO_LINES)
        function->start_line = 0;
    /* A line may be an inlined function's, so it means nothing without the inlined calls. */
    if (table->lost_parts & GO_INLINED_CALLS) {
        function->files = function->lines = function->inline_indexes = 0;
        function->has_inline_tree = false;
    }
}

/* The record is the runtime's `_func`: fixed fields, then a list of tables of values, then a list
 * of other data. */
bool go_table_function(struct go_table *table, uint32_t index, struct go_function *out)
{
    uint64_t count = table->module.header.function_count;

    if (index >= count)
        return false;

    uint64_t record = record_address(table, index);
    uint64_t next_record = record_address(table, index + 1ULL);
    uint64_t fixed_words = is_since_1_20(table) ? 11 : 10;
    uint32_t packed = word_at(table, record, fixed_words - 1);
    uint32_t value_tables = word_at(table, record, 7);
    uint32_t data_count = packed >> 24;
    uint64_t record_end = record + sizeof(uint32_t) * (fixed_words + value_tables + data_count);

    *out = (struct go_function){
        .start = function_start(table, index),
        .end = function_start(table, index + 1ULL),
        .name = word_at(table, record, 1),
        .frame_sizes = word_at(table, record, 4),
        .files = word_at(table, record, 5),
        .lines = word_at(table, record, 6),
        .unit = word_at(table, record, 8),
        .start_line = is_since_1_20(table) ? word_at(table, record, 9) : 0,
        .flags = packed >> 8 & (GO_TOP_FRAME | GO_WRITES_SP | GO_ASSEMBLY),
        .fills_record = index + 1 == count || next_record - record_end < RECORD_ALIGNMENT,
    };
    if (value_tables > VALUES_OF_INLINE_INDEXES)
        out->inline_indexes = word_at(table, record, fixed_words + VALUES_OF_INLINE_INDEXES);
    if (data_count > DATA_OF_INLINE_TREE) {
        out->inline_tree = word_at(table, record, fixed_words + value_tables + DATA_OF_INLINE_TREE);
        out->has_inline_tree = out->inline_tree != ABSENT;
    }
    hide_lost_parts(table, out);
    return table->module.text_address + word_at(table, record, 0) == out->start &&
           out->end - out->start <= GO_FUNCTION_MAX_BYTES && starts_name(table, out->name);
}

/* The record is the runtime's `inlinedCall`. */
bool go_table_inlined_call(struct go_table *table, const struct go_function *function,
                           uint32_t index, struct go_inlined_call *out)
{
    uint64_t tree = table->function_data_address + function->inline_tree;

    if (!function->has_inline_tree || !function->fills_record)
        return false;
    if (is_since_1_20(table))
        *out = (struct go_inlined_call){.name = word_at(table, tree, 4ULL * index + 1),
                                        .call_site = word_at(table, tree, 4ULL * index + 2),
                                        .start_line = word_at(table, tree, 4ULL * index + 3)};
    else
        *out = (struct go_inlined_call){.name = word_at(table, tree, 5ULL * index + 3),
                                        .call_site = word_at(table, tree, 5ULL * index + 4)};
    out->call_site += function->start;
    /* A caller comes before its callees in the tree, so no chain of calls goes in circles. */
    return out->call_site < function->end && starts_name(table, out->name) &&
           go_value_at(table, function, function->inline_indexes, out->call_site) < (int64_t)index;
}

static void read_string(struct go_table *table, uint64_t address, uint64_t end,
                        char out[ELF_NAME_MAX_BYTES])
{
    size_t len = 0;

    while (len < ELF_NAME_MAX_BYTES - 1 && address + len < end &&
           (out[len] = (char)byte_at(table, address + len)))
        len++;
    out[len] = '\0';
}

void go_table_name(struct go_table *table, uint32_t name, char out[ELF_NAME_MAX_BYTES])
{
    read_string(table, PART(table, names) + name, PART(table, units), out);
}

void go_table_filename(struct go_table *table, const struct go_function *function, int32_t file,
                       char out[ELF_NAME_MAX_BYTES])
{
    uint64_t index = (uint64_t)function->unit + (uint32_t)file;

    out[0] = '\0';
    if (file < 0 || index >= (PART(table, files) - PART(table, units)) / sizeof(uint32_t))
        return;

    uint32_t offset = word_at(table, PART(table, units), index);

    if (starts_string(table, PART(table, files), PART(table, values), offset))
        read_string(table, PART(table, files) + offset, PART(table, values), out);
}

struct go_values go_values_begin(const struct go_table *table, const struct go_function *function,
                                 uint32_t values)
{
    return (struct go_values){.end = function->start,
                              .value = -1,
                              .next_address = PART(table, values) + values,
                              .limit = values ? function->end : 0};
}

static uint32_t read_varint(struct go_table *table, uint64_t *address)
{
    uint32_t value = 0;

    for (unsigned shift = 0; shift < 32; shift += 7) {
        uint8_t byte = byte_at(table, (*address)++);

        value |= (uint32_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            break;
    }
    return value;
}

/* Pairs of a zigzag change of value and a length. Only the first change may be zero. */
bool go_values_next(struct go_table *table, struct go_values *values)
{
    if (values->end >= values->limit)
        return false;

    uint32_t change = read_varint(table, &values->next_address);

    if (!change && values->start)
        return false;

    uint64_t len = read_varint(table, &values->next_address);

    values->value = (int32_t)((uint32_t)values->value + (-(change & 1) ^ change >> 1));
    values->start = values->end;
    values->end += MIN(len * table->module.header.instruction_bytes, values->limit - values->end);
    return len;
}

int32_t go_value_at(struct go_table *table, const struct go_function *function, uint32_t values,
                    uint64_t address)
{
    for (struct go_values at = go_values_begin(table, function, values);
         go_values_next(table, &at);) {
        if (address < at.end)
            return at.value;
    }
    return -1;
}

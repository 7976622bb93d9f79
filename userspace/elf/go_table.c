#include "elf/go_table.h"

#include <stdlib.h>
#include <sys/param.h>

#include "elf/go_module.h"

#define PAGE_BYTES 4096
#define PAGE_SLOTS 61
#define ABSENT UINT32_MAX

/* From the runtime's internal/abi/symtab.go. */
#define VALUES_OF_INLINE_INDEXES 2
#define DATA_OF_INLINE_TREE 3

struct go_table {
    const struct elf_file *file;
    struct go_module module;
    uint64_t page_numbers[PAGE_SLOTS]; /* plus one */
    uint8_t pages[PAGE_SLOTS][PAGE_BYTES];
};

struct go_table *go_table_open(const struct elf_file *file)
{
    struct go_module module;

    if (!go_module_find(file, &module))
        return NULL;

    struct go_table *table = xcalloc(1, sizeof(*table));

    table->file = file;
    table->module = module;
    return table;
}

void go_table_close(struct go_table **table)
{
    free(TAKE(*table));
}

/* A segment may begin or end inside the page. */
static void load_page(const struct elf_file *file, uint64_t address, uint8_t *page)
{
    memset(page, 0, PAGE_BYTES);
    VEC_FOR_EACH(segment, &file->segments) {
        uint64_t from = MAX(address, segment->p_vaddr);
        uint64_t to = MIN(address + PAGE_BYTES, segment->p_vaddr + segment->p_filesz);

        if (segment->p_type == PT_LOAD && from < to)
            elf_file_read(file, segment->p_offset + (from - segment->p_vaddr),
                          page + (from - address), to - from);
    }
}

static uint8_t byte_at(struct go_table *table, uint64_t address)
{
    uint64_t number = address / PAGE_BYTES;
    size_t slot = number % PAGE_SLOTS;

    if (table->page_numbers[slot] != number + 1) {
        load_page(table->file, number * PAGE_BYTES, table->pages[slot]);
        table->page_numbers[slot] = number + 1;
    }
    return table->pages[slot][address % PAGE_BYTES];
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

/* The record is the runtime's `_func`. */
bool go_table_function(struct go_table *table, uint32_t index, struct go_function *out)
{
    if (index >= table->module.header.function_count)
        return false;

    uint64_t list = PART(table, functions);
    uint64_t record = list + word_at(table, list, 2ULL * index + 1);
    uint64_t last_fixed = is_since_1_20(table) ? 10 : 9;
    uint32_t packed = word_at(table, record, last_fixed);
    uint32_t value_tables = word_at(table, record, 7);

    *out = (struct go_function){
        .start = function_start(table, index),
        .end = function_start(table, index + 1ULL),
        .name = word_at(table, record, 1),
        .frame_sizes = word_at(table, record, 4),
        .files = word_at(table, record, 5),
        .lines = word_at(table, record, 6),
        .unit = word_at(table, record, 8),
        .start_line = is_since_1_20(table) ? word_at(table, record, 9) : 0,
        .flags = packed >> 8 & 0xff,
    };
    if (value_tables > VALUES_OF_INLINE_INDEXES && packed >> 24 > DATA_OF_INLINE_TREE) {
        uint32_t tree = word_at(table, record, last_fixed + 1 + value_tables + DATA_OF_INLINE_TREE);

        out->inline_indexes = word_at(table, record, last_fixed + 1 + VALUES_OF_INLINE_INDEXES);
        if (tree != ABSENT && table->module.function_data_address)
            out->inline_tree_address = table->module.function_data_address + tree;
    }
    return table->module.text_address + word_at(table, record, 0) == out->start &&
           out->end - out->start <= GO_FUNCTION_MAX_BYTES;
}

static bool starts_name(struct go_table *table, uint32_t name)
{
    return name < PART(table, units) - PART(table, names) &&
           (!name || !byte_at(table, PART(table, names) + name - 1));
}

/* The record is the runtime's `inlinedCall`. */
bool go_table_inlined_call(struct go_table *table, const struct go_function *function,
                           uint32_t index, struct go_inlined_call *out)
{
    uint64_t tree = function->inline_tree_address;

    if (!tree)
        return false;
    if (is_since_1_20(table))
        *out = (struct go_inlined_call){.name = word_at(table, tree, 4ULL * index + 1),
                                        .call_site = word_at(table, tree, 4ULL * index + 2),
                                        .start_line = word_at(table, tree, 4ULL * index + 3)};
    else
        *out = (struct go_inlined_call){.name = word_at(table, tree, 5ULL * index + 3),
                                        .call_site = word_at(table, tree, 5ULL * index + 4)};
    out->call_site += function->start;
    return out->call_site < function->end && starts_name(table, out->name);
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
    if (file >= 0 && index < (PART(table, files) - PART(table, units)) / sizeof(uint32_t))
        read_string(table, PART(table, files) + word_at(table, PART(table, units), index),
                    PART(table, values), out);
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

#include "unwind/cfi_search.h"

#include <dwarf.h>
#include <sys/param.h>

#define INDEX_VERSION 1
#define INDEX_HEADER_MAX_BYTES 24

struct index {
    struct cfi_window window;
    uint64_t target;
    uint64_t table_position;
    uint64_t count; /* 0 where there is no table that we can search */
    size_t field_bytes;
};

struct index_row {
    uint64_t start;
    uint64_t fde_address;
};

static void index_free(struct index *index)
{
    cfi_window_free(&index->window);
}

static struct index index_open(const struct cfi_bytes *bytes)
{
    struct index index = {.window.bytes = bytes};
    struct cursor header = cursor_over(cfi_window_read(&index.window, 0, INDEX_HEADER_MAX_BYTES));

    if (cursor_u8(&header) != INDEX_VERSION)
        return index;

    uint8_t target_encoding = cursor_u8(&header);
    uint8_t count_encoding = cursor_u8(&header);
    uint8_t table_encoding = cursor_u8(&header);

    index.target = cfi_read_pointer(&header, target_encoding, bytes->address);

    uint64_t count = cfi_read_pointer(&header, count_encoding, bytes->address);

    index.table_position = header.position;
    if (table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4))
        index.field_bytes = sizeof(int32_t);
    else if (table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata8))
        index.field_bytes = sizeof(int64_t);
    if (!header.failed && index.field_bytes &&
        count <= (bytes->size_bytes - header.position) / (2 * index.field_bytes))
        index.count = count;

    /* Linkers leave zeros after the last row. Anything else shows that the count is wrong. */
    struct cursor rest = cursor_over(
        cfi_window_read(&index.window, index.table_position + 2 * index.field_bytes * index.count,
                        sizeof(uint64_t)));

    if (cursor_u64(&rest))
        index.count = 0;
    return index;
}

uint64_t cfi_index_target(const struct cfi_bytes *bytes)
{
    AUTO(index_free) struct index index = index_open(bytes);

    return index.target;
}

static uint64_t read_field(const struct index *index, struct cursor *row)
{
    uint64_t distance = index->field_bytes == sizeof(int32_t) ? (uint64_t)(int32_t)cursor_u32(row)
                                                              : cursor_u64(row);

    return index->window.bytes->address + distance;
}

static struct index_row index_row(struct index *index, uint64_t number)
{
    size_t row_bytes = 2 * index->field_bytes;
    struct index_row row = {.start = UINT64_MAX};

    if (number >= index->count)
        return row;

    struct cursor cursor = cursor_over(
        cfi_window_read(&index->window, index->table_position + number * row_bytes, row_bytes));

    row.start = read_field(index, &cursor);
    row.fde_address = read_field(index, &cursor);
    return row;
}

/* The number of rows that start before `address`. */
static uint64_t index_lower_bound(struct index *index, uint64_t address)
{
    uint64_t low = 0;

    for (uint64_t high = index->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;

        if (index_row(index, middle).start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_wanted(const struct cfi_query *query, uint64_t start, uint64_t end)
{
    if (start >= end || start >= query->end || end <= query->start)
        return false;
    if (!query->addresses)
        return true;

    size_t i = u64_list_lower_bound(query->addresses, start);

    return i < query->addresses->len && query->addresses->items[i] < end;
}

/* The next row bounds an FDE, so that a corrupt one cannot claim its neighbours' code. Without
 * `visits_misses`, it skips the rows that lead to no FDE of their address. Returns false after
 * those, after rows that are out of order, and where the visitor has had enough. */
static bool search_index(struct index *index, struct cfi_reader *reader,
                         const struct cfi_query *query, bool visits_misses)
{
    uint64_t number = index_lower_bound(index, query->start);
    bool is_sound = true;

    /* An empty FDE can share its start with the one that holds the first address. */
    if (number)
        number = index_lower_bound(index, index_row(index, number - 1).start);
    for (struct index_row row = index_row(index, number), next; number < index->count; row = next) {
        next = index_row(index, ++number);
        if (next.start < row.start) {
            is_sound = false;
            continue;
        }
        if (row.start >= query->end)
            break;

        uint64_t limit = next.start > row.start ? next.start : UINT64_MAX;
        uint64_t position = row.fde_address - reader->entries.bytes->address;
        struct fde fde;

        if (!is_wanted(query, row.start, limit))
            continue;
        if (cfi_reader_next(reader, &position, &fde) != CFI_FDE || fde.start != row.start) {
            is_sound &= visits_misses;
            fde = (struct fde){.start = row.start, .end = visits_misses ? next.start : row.start};
        }
        fde.end = MIN(fde.end, limit);
        if (is_wanted(query, fde.start, fde.end) && !query->visit(query->context, &fde))
            return false;
    }
    return is_sound;
}

static bool scan(struct cfi_reader *reader, uint64_t position, const struct cfi_query *query)
{
    for (bool is_whole = true;;) {
        struct fde fde;

        switch (cfi_reader_next(reader, &position, &fde)) {
        case CFI_FDE:
            /* Linkers move the FDEs of discarded code to address 0. */
            if (fde.start && is_wanted(query, fde.start, fde.end) &&
                !query->visit(query->context, &fde))
                return false;
            break;
        case CFI_CIE:
            break;
        case CFI_END:
            return is_whole;
        case CFI_BAD_ENTRY:
            is_whole = false;
            break;
        case CFI_BAD_LENGTH:
            return false;
        }
    }
}

bool cfi_search(const struct cfi_section *section, const struct cfi_query *query)
{
    if (section->is_unreadable)
        return false;

    AUTO(index_free) struct index index = index_open(&section->index);
    AUTO(cfi_reader_free)
    struct cfi_reader reader = {.entries.bytes = &section->entries,
                                .cies.bytes = &section->entries,
                                .is_debug_frame = section->is_debug_frame};

    if (index.count && search_index(&index, &reader, query, false))
        return true;

    /* Either the index or an FDE is wrong. In the second case, the index tells that FDE's range. */
    return scan(&reader, section->first_entry, query) ||
           (index.count && search_index(&index, &reader, query, true));
}

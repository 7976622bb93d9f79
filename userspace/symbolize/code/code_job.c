#include "symbolize/code/code_job.h"

#include "elf/go_table.h"
#include "elf/symbol_table.h"
#include "unwind/cfi_file.h"
#include "worker/wire.h"

#define MAX_SEARCHES (4 * CODE_MAX_FUNCTIONS)

struct bounds {
    uint64_t address; /* that they must hold */
    uint64_t start;
    uint64_t end;
};

static bool offer(struct bounds *bounds, uint64_t start, uint64_t end)
{
    if (bounds->address < start || bounds->address >= end)
        return false;
    bounds->start = start;
    bounds->end = end;
    return true;
}

static bool search_symbols(const struct elf_file *file, struct symbol_table table,
                           struct bounds *bounds)
{
    struct elf_stream stream = {
        .file = file, .left = table.symbols, .entry_bytes = symbol_table_entry_bytes(file)};
    struct cursor entry;

    while (elf_file_holds(file, table.symbols) && elf_stream_next(&stream, &entry)) {
        GElf_Sym symbol = symbol_table_decode(file, entry);

        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC &&
            offer(bounds, symbol.st_value, symbol.st_value + symbol.st_size))
            return true;
    }
    return false;
}

static bool search_go_table(const struct elf_file *file, struct bounds *bounds)
{
    AUTO_GO_TABLE struct go_table *table = go_table_open(file);
    struct go_function function;

    return table && go_table_function(table, go_table_search(table, bounds->address), &function) &&
           offer(bounds, function.start, function.end);
}

static bool offer_fde(void *bounds, const struct fde *fde)
{
    return !offer(bounds, fde->start, fde->end);
}

static bool search_call_frames(const struct elf_file *file, struct bounds *bounds)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    struct cfi_query query = {bounds->address, bounds->address + 1, NULL, offer_fde, bounds};

    cfi_file_open(file, &cfi);
    for (size_t i = 0; i < cfi.section_count && !bounds->end; i++)
        cfi_search(&cfi.sections[i], &query);
    return bounds->end;
}

static void put_function(const struct elf_file *file, const struct bounds *bounds,
                         struct bytes *reply)
{
    struct elf_range range = elf_file_range_at(file, bounds->start);
    uint64_t len = bounds->end - bounds->start;

    if (len > range.size_bytes || len > CODE_MAX_BYTES || reply->len + len > CODE_MAX_BYTES)
        return;

    AUTO_FREE uint8_t *code = xcalloc(len, 1);

    if (elf_file_read(file, range.offset, code, len) != len)
        return;
    wire_put_u64(reply, range.offset);
    wire_put_u64(reply, bounds->start);
    wire_put_u32(reply, (uint32_t)len);
    VEC_APPEND(reply, code, len);
}

struct error *code_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    char build_id[ELF_BUILD_ID_TEXT_BYTES];
    struct bounds found[CODE_MAX_FUNCTIONS];
    struct cursor offsets = cursor_over(input);
    size_t count = 0, searches = 0;

    TRY(elf_file_open(fds[0], &file));
    elf_file_build_id(&file, build_id);
    wire_put_string(reply, build_id);
    wire_put_u32(reply, file.is_debug_only ? 0 : file.machine);
    while (!file.is_debug_only && cursor_left(&offsets) && count < CODE_MAX_FUNCTIONS &&
           searches < MAX_SEARCHES) {
        struct bounds bounds = {0};

        if (!elf_file_offset_to_address(&file, cursor_u64(&offsets), &bounds.address))
            continue;
        for (size_t i = 0; i < count; i++)
            offer(&bounds, found[i].start, found[i].end);
        if (bounds.end)
            continue;
        searches++;
        if (search_symbols(&file, symbol_table_full(&file), &bounds) ||
            search_symbols(&file, symbol_table_dynamic(&file), &bounds) ||
            search_go_table(&file, &bounds) || search_call_frames(&file, &bounds)) {
            found[count++] = bounds;
            put_function(&file, &bounds, reply);
        }
    }
    return NULL;
}

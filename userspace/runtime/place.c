#include "runtime/place.h"

#include <dwarf.h>
#include <sys/param.h>

#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define PART_MAX_BYTES (4 * MIB)
#define JUMP_BYTES 5

bool loop_code_holds(const struct loop_code *loop, uint64_t address)
{
    for (size_t i = 0; i < LOOP_MAX_RANGES; i++) {
        if (address >= loop->ranges[i].start && address < loop->ranges[i].end)
            return true;
    }
    return false;
}

static void add_range(struct loop_code *loop, uint64_t start, uint64_t end)
{
    for (size_t i = 0; i < LOOP_MAX_RANGES && start < end && !loop_code_holds(loop, start); i++) {
        if (!loop->ranges[i].end) {
            loop->ranges[i].start = start;
            loop->ranges[i].end = end;
        }
    }
}

/* Where the code's long jumps go, sorted. No instruction is decoded, so some are no jumps. */
static void find_jumps(const struct elf_file *file, uint64_t start, uint64_t end,
                       struct u64_list *targets)
{
    size_t len = MIN(end - start, PART_MAX_BYTES);
    AUTO_FREE uint8_t *code = xcalloc(len + 1, 1);

    if (!runtime_read_file(file, start, code, len))
        return;
    for (size_t at = 0; at + JUMP_BYTES <= len; at++) {
        bool is_conditional = at && code[at - 1] == 0x0f && code[at] >> 4 == 8;
        int32_t distance;

        if (code[at] != 0xe9 && !is_conditional)
            continue;
        memcpy(&distance, code + at + 1, sizeof(distance));

        uint64_t target = start + at + JUMP_BYTES + (uint64_t)(int64_t)distance;

        if (target < start || target >= end)
            VEC_PUSH(targets, target);
    }
    u64_list_sort_unique(targets);
}

struct part_search {
    const struct elf_file *file;
    struct cfi_file cfi;
    struct loop_code *loop;
    bool is_function; /* the answer of note_function */
    uint64_t start;   /* its question */
};

/* A function begins with no frame, so its first rule comes after an advance. */
static bool begins_inside_frame(const struct fde *fde)
{
    uint8_t first = fde->instructions.len ? fde->instructions.data[0] : DW_CFA_nop;

    return first > DW_CFA_advance_loc4 && (first & 0xc0) != DW_CFA_advance_loc;
}

/* A part runs in the loop's frame, and jumps back into the middle of the loop or into a part. */
static bool consider_part(void *context, const struct fde *fde)
{
    const struct part_search *search = context;
    AUTO_VEC struct u64_list targets = {0};

    if (!begins_inside_frame(fde) || loop_code_holds(search->loop, fde->start))
        return true;
    find_jumps(search->file, fde->start, fde->end, &targets);
    VEC_FOR_EACH(target, &targets) {
        if (*target != search->loop->ranges[0].start && loop_code_holds(search->loop, *target))
            add_range(search->loop, fde->start, fde->end);
    }
    return true;
}

/* A part may be reached only from another, so each new one is searched in its turn. */
static void find_unnamed_parts(struct part_search *search)
{
    const struct loop_code *loop = search->loop;

    for (size_t i = 0; i < LOOP_MAX_RANGES && loop->ranges[i].end; i++) {
        AUTO_VEC struct u64_list targets = {0};
        struct cfi_query query = {0, UINT64_MAX, &targets, consider_part, search};

        find_jumps(search->file, loop->ranges[i].start, loop->ranges[i].end, &targets);
        if (search->cfi.section_count && targets.len)
            cfi_search(&search->cfi.sections[0], &query);
    }
}

static bool note_function(void *context, const struct fde *fde)
{
    struct part_search *search = context;

    search->is_function |= fde->start == search->start && !begins_inside_frame(fde);
    return true;
}

/* GCC writes NAME.cold, and BOLT NAME.warm and NAME.cold.1. Clang gives that last name to a piece
 * that it has made a function: the loop calls it, so it is no part. */
static void add_named_part(void *context, const char *name, const GElf_Sym *symbol)
{
    struct part_search *search = context;
    struct cfi_query query = {symbol->st_value, symbol->st_value + 1, NULL, note_function, search};

    if (!strstr(name, ".cold") && !strstr(name, ".warm"))
        return;
    search->start = symbol->st_value;
    search->is_function = false;
    if (search->cfi.section_count && strstr(name, ".cold."))
        cfi_search(&search->cfi.sections[0], &query);
    if (!search->is_function)
        add_range(search->loop, symbol->st_value, symbol->st_value + symbol->st_size);
}

void loop_code_find(const struct elf_file *file, const char *name, struct loop_code *out)
{
    AUTO_FREE char *prefix = xasprintf("%s.", name);
    struct wanted_symbol symbol = {.name = name};
    struct part_search search = {.file = file, .loop = out};

    *out = (struct loop_code){0};
    runtime_find_symbols(file, &symbol, 1);
    if (!symbol.size)
        return;
    add_range(out, symbol.address, symbol.address + symbol.size);
    cfi_file_open(file, &search.cfi);
    runtime_each_symbol(file, prefix, add_named_part, &search);
    find_unnamed_parts(&search);
    cfi_file_close(&search.cfi);
}

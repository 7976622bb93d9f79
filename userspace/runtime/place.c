#include "runtime/place.h"

#include <dwarf.h>
#include <sys/param.h>

#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define PART_MAX_BYTES (4 * MIB)
#define JUMP_BYTES 5

static bool holds(const struct loop_code *loop, uint64_t address)
{
    for (size_t i = 0; i < LOOP_MAX_RANGES; i++) {
        if (address >= loop->ranges[i].start && address < loop->ranges[i].end)
            return true;
    }
    return false;
}

static void add_range(struct loop_code *loop, uint64_t start, uint64_t end)
{
    for (size_t i = 0; i < LOOP_MAX_RANGES && start < end && !holds(loop, start); i++) {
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
    struct loop_code *loop;
};

/* A function begins with no frame, so its first rule comes after an advance. */
static bool begins_inside_frame(const struct fde *fde)
{
    uint8_t first = fde->instructions.len ? fde->instructions.data[0] : DW_CFA_nop;

    return first > DW_CFA_advance_loc4 && (first & 0xc0) != DW_CFA_advance_loc;
}

/* A part runs in the loop's frame, and jumps back into the middle of it. */
static bool consider_part(void *context, const struct fde *fde)
{
    const struct part_search *search = context;
    AUTO_VEC struct u64_list targets = {0};

    if (!begins_inside_frame(fde))
        return true;
    find_jumps(search->file, fde->start, fde->end, &targets);

    size_t first = u64_list_lower_bound(&targets, search->loop->ranges[0].start + 1);

    if (first < u64_list_lower_bound(&targets, search->loop->ranges[0].end))
        add_range(search->loop, fde->start, fde->end);
    return true;
}

static void find_unnamed_parts(const struct elf_file *file, struct loop_code *loop)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    AUTO_VEC struct u64_list targets = {0};
    struct part_search search = {file, loop};
    struct cfi_query query = {0, UINT64_MAX, &targets, consider_part, &search};

    find_jumps(file, loop->ranges[0].start, loop->ranges[0].end, &targets);
    cfi_file_open(file, &cfi);
    if (cfi.section_count && targets.len)
        cfi_search(&cfi.sections[0], &query);
}

void loop_code_find(const struct elf_file *file, const char *name, struct loop_code *out)
{
    AUTO_FREE char *cold_name = xasprintf("%s.cold", name);
    struct wanted_symbol symbols[] = {{.name = name}, {.name = cold_name}};

    *out = (struct loop_code){0};
    runtime_find_symbols(file, symbols, ARRAY_LEN(symbols));
    if (!symbols[0].size)
        return;
    for (size_t i = 0; i < ARRAY_LEN(symbols); i++)
        add_range(out, symbols[i].address, symbols[i].address + symbols[i].size);
    if (!symbols[1].is_found)
        find_unnamed_parts(file, out);
}

/* The depth of the first call of the loop from `depth` on, or the number of native frames. */
static size_t next_call(const struct loop_code *loop, uint64_t load_bias,
                        const struct runtime_stack *stack, size_t depth)
{
    while (depth < stack->native_count && !holds(loop, stack->native[depth] - load_bias))
        depth++;
    return MIN(depth, stack->native_count);
}

void place_by_loop(const struct loop_code *loop, uint64_t load_bias, struct runtime_stack *stack)
{
    size_t count = stack->frame_count;
    size_t innermost = next_call(loop, load_bias, stack, 0);
    size_t calls = 0;
    size_t runs = 0;

    if (!count)
        return;
    for (size_t at = innermost; at < stack->native_count;
         at = next_call(loop, load_bias, stack, at + 1))
        calls++;
    for (size_t i = 0; i < count; i++)
        runs += i == count - 1 || (stack->frames[i].flags & RUNTIME_FRAME_IS_ENTRY);

    size_t depth = innermost;
    size_t early_runs = 0; /* that have no call of their own yet, or any more */

    if (stack->is_whole && calls) {
        for (; calls > runs; calls--)
            depth = next_call(loop, load_bias, stack, depth + 1);
        early_runs = runs - calls;
    }
    for (size_t i = 0; i < count; i++) {
        stack->frames[i].native_depth = (uint16_t)depth;
        if (!calls || !(stack->frames[i].flags & RUNTIME_FRAME_IS_ENTRY))
            continue;
        if (early_runs)
            early_runs--;
        else
            depth = next_call(loop, load_bias, stack, depth + 1);
    }
}

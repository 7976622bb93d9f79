#include "unwind/cfi_paint.h"

#include <sys/param.h>

#include "unwind/cfi_program.h"
#include "unwind/trace/sweep.h"

/* Counts instructions run and bytes painted. Only overlapping FDEs come near it. */
#define WORK_BUDGET_BYTES (64 * MIB)

static const struct unwind_rule corrupt = {.kind = RULE_CORRUPT};

struct stroke {
    size_t from;
    size_t to;
    struct unwind_rule rule;
};

struct painter {
    const struct machine_code *region;
    size_t work_bytes;
    VEC(struct stroke) strokes; /* of one FDE */
    size_t row_count;           /* likewise, with those that lie outside the region */
    struct u64_list *entries;
};

static size_t clamp_to_region(const struct machine_code *region, uint64_t address)
{
    return address < region->address ? 0 : MIN(address - region->address, region->code.len);
}

static void on_row(void *context, uint64_t start, uint64_t end, const struct cfi_state *state)
{
    struct painter *painter = context;
    size_t from = clamp_to_region(painter->region, start);
    size_t to = clamp_to_region(painter->region, end);

    painter->row_count++;
    if (from < to)
        VEC_PUSH(&painter->strokes, (struct stroke){from, to, cfi_state_to_rule(state)});
}

static bool on_fde(void *context, const struct fde *fde)
{
    struct painter *painter = context;
    const struct machine_code *region = painter->region;
    size_t from = clamp_to_region(region, fde->start);
    size_t to = clamp_to_region(region, fde->end);

    painter->strokes.len = painter->row_count = 0;
    if (!cfi_program_run(fde, &(struct cfi_row_sink){on_row, painter})) {
        region_fill(region, from, to, corrupt);
    } else if (painter->row_count == 1 && painter->strokes.len &&
               sweep_belies_rule(region, fde->start, fde->end, &painter->strokes.items->rule)) {
        VEC_PUSH(painter->entries, fde->start);
    } else {
        VEC_FOR_EACH(stroke, &painter->strokes)
            region_fill(region, stroke->from, stroke->to, stroke->rule);
    }
    painter->work_bytes += to - from + fde->instructions.len + SWEEP_CHECKED_MAX_BYTES;
    return painter->work_bytes < WORK_BUDGET_BYTES;
}

bool cfi_paint(const struct machine_code *region, const struct cfi_section *section,
               struct u64_list *entries)
{
    struct painter painter = {.region = region, .entries = entries};
    struct cfi_query query = {.start = region->address,
                              .end = region->address + region->code.len,
                              .visit = on_fde,
                              .context = &painter};
    bool is_whole = cfi_search(section, &query);

    VEC_FREE(&painter.strokes);
    return is_whole;
}

#include "unwind/cfi_paint.h"

#include <sys/param.h>

#include "unwind/cfi_program.h"
#include "unwind/machine.h"

/* Counts instructions run and bytes painted. Only overlapping FDEs come near it. */
#define WORK_BUDGET_BYTES (16 * MIB)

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

    if (from < to)
        VEC_PUSH(&painter->strokes, (struct stroke){from, to, cfi_state_to_rule(state)});
}

static bool on_fde(void *context, const struct fde *fde)
{
    struct painter *painter = context;
    const struct machine_code *region = painter->region;
    size_t from = clamp_to_region(region, fde->start);
    size_t to = clamp_to_region(region, fde->end);

    painter->strokes.len = 0;
    if (cfi_program_run(fde, &(struct cfi_row_sink){on_row, painter})) {
        struct stroke *only = painter->strokes.len == 1 ? painter->strokes.items : NULL;

        /* Not where the region cuts the function: its other rows may lie outside. */
        if (only && only->to - only->from == fde->end - fde->start)
            only->to = machine_rule_holds_until(region, only->from, only->to, &only->rule);
        VEC_FOR_EACH(stroke, &painter->strokes)
            region_fill(region, stroke->from, stroke->to, stroke->rule);
    } else {
        region_fill(region, from, to, corrupt);
    }
    painter->work_bytes += to - from + fde->instructions.len;
    return painter->work_bytes < WORK_BUDGET_BYTES;
}

void cfi_paint(const struct machine_code *region, const struct cfi_section *sections, size_t count)
{
    struct painter painter = {.region = region};
    struct cfi_query query = {.start = region->address,
                              .end = region->address + region->code.len,
                              .visit = on_fde,
                              .context = &painter};
    bool is_whole = true;

    for (size_t i = 0; i < count; i++)
        is_whole &= cfi_search(&sections[i], &query);
    VEC_FREE(&painter.strokes);
    machine_synthesize_rules(region);
    if (!is_whole)
        region_fill(region, 0, region->code.len, corrupt);
}

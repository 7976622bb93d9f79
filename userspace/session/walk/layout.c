#include "session/walk/layout.h"

#include <sys/param.h>

#include "session/walk/table_cache.h"

struct candidate {
    struct layout_range range;
    uint64_t last_sampled_ns;
};

static int compare_start(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;

    return COMPARE(a->range.start, b->range.start);
}

static int compare_recency(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;

    if (a->last_sampled_ns != b->last_sampled_ns)
        return COMPARE(b->last_sampled_ns, a->last_sampled_ns);
    return compare_start(a, b);
}

void layout_fill_ranges(struct process_layout *layout, const struct address_space *space)
{
    AUTO_VEC VEC(struct candidate) candidates = {0};
    bool follows_jit = false;

    RANGE_SET_FOR_EACH(range, &space->current) {
        struct candidate next = {{range->start, range->end, mapping_position_bias(range->mapping)},
                                 range->mapping->last_sampled_ns};
        struct candidate *last = candidates.len ? &candidates.items[candidates.len - 1] : NULL;

        if (range->start > INT64_MAX)
            break; /* the kernel's vsyscall page */
        /* A JIT compiler maps many pieces, and goes on to fill the gaps between them. */
        if (last && follows_jit && next.range.bias == BIAS_JIT) {
            last->range.end = range->end;
            last->last_sampled_ns = MAX(last->last_sampled_ns, next.last_sampled_ns);
        } else if (next.range.bias != BIAS_UNREAD ||
                   (range->mapping->opened_for && !range->mapping->awaited_since_ns)) {
            /* A file that has yet to be opened is left out, so its stacks are copied. */
            VEC_PUSH(&candidates, next);
        }
        follows_jit = next.range.bias == BIAS_JIT;
    }
    if (candidates.len > LAYOUT_MAX_RANGES) {
        VEC_SORT(&candidates, compare_recency);
        candidates.len = LAYOUT_MAX_RANGES;
        VEC_SORT(&candidates, compare_start);
    }
    for (size_t i = 0; i < LAYOUT_MAX_RANGES; i++) {
        layout->ranges[i] = i < candidates.len ? candidates.items[i].range
                                               : (struct layout_range){.start = UINT64_MAX};
    }
}

bool layout_is_contradicted(const struct process_layout *layout, const struct code_region *region)
{
    for (size_t i = 0; i < LAYOUT_MAX_RANGES; i++) {
        const struct layout_range *range = &layout->ranges[i];

        if (range->start < region->end && region->start < range->end &&
            (range->bias != BIAS_JIT || code_region_has_file(region)))
            return true;
    }
    return false;
}

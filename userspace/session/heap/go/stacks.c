#include "session/heap/go/stacks.h"

#include <stdlib.h>

/* Go 1.22 and older record this many frames, and later ones 128. */
#define LOWEST_DEPTH_LIMIT 32

#define RECENT_SLOTS 2039

/* Thousands of stacks share their callers, so what was found of an address is kept at hand. */
struct go_recent {
    uint64_t address;
    struct go_frame frame;
    uint32_t location; /* plus one; or 0 */
};

struct frames {
    struct go_code *code;
    const uint64_t *returns;
    size_t count;
};

uint64_t go_code_bias(const struct go_code *code)
{
    const struct code_region *region = &code->mapping->region;

    return region->start - region->file_offset - code->file->layout.code_shift;
}

void go_code_free(struct go_code *code)
{
    free(TAKE(code->recent));
}

/* Returns whether the slot had another address, and has now been cleared for this one. */
static bool claim_slot(struct go_code *code, uint64_t address, struct go_recent **out)
{
    if (!code->recent)
        code->recent = xcalloc(RECENT_SLOTS, sizeof(*code->recent));
    *out = &code->recent[address % RECENT_SLOTS];
    if ((*out)->address == address)
        return false;
    **out = (struct go_recent){.address = address};
    return true;
}

static bool holds(const struct mapping *mapping, uint64_t address)
{
    return mapping->region.start <= address && address < mapping->region.end;
}

void go_stack_list_addresses(struct go_code *code, const struct go_profile *profile,
                             const struct go_site *site, struct u64_list *out)
{
    for (size_t i = 0; i < site->frame_count; i++) {
        uint64_t address = profile->frames.items[site->first_frame + i] - 1;
        struct go_recent *slot;

        if (holds(code->mapping, address) && claim_slot(code, address, &slot))
            VEC_PUSH(out, address - go_code_bias(code));
    }
}

/* Valid until the next call. */
static struct go_recent *look_up(struct go_code *code, uint64_t address)
{
    struct go_recent *slot;

    if (claim_slot(code, address, &slot) && holds(code->mapping, address))
        slot->frame = go_file_frame(code->file, address - go_code_bias(code));
    return slot;
}

static struct go_frame frame_at(const struct frames *frames, size_t depth)
{
    return look_up(frames->code, frames->returns[depth] - 1)->frame;
}

static uint32_t whole_frame(struct go_code *code, uint64_t address, struct builder *builder)
{
    struct go_recent *slot = look_up(code, address);

    if (!slot->location)
        slot->location = builder_user_frame(builder, code->mapping, address, false) + 1;
    return slot->location - 1;
}

/* Go records each inlined call as a frame, where a location has them all. Returns how many frames
 * the location at `depth` stands for; or 0 where Go has left one of its functions out, as it does
 * with the wrappers that its compiler writes. */
static size_t count_inlined(const struct frames *frames, size_t depth)
{
    size_t last = depth;

    for (int64_t step; (step = frame_at(frames, last).to_caller) && last + 1 < frames->count;
         last++) {
        if (frames->returns[last + 1] != frames->returns[last] + (uint64_t)step)
            return 0;
    }
    return last + 1 - depth;
}

static uint32_t foreign_frame(const struct go_code *code, uint64_t address, struct builder *builder)
{
    const struct mapped_range *range =
        code->process
            ? process_table_locate(code->processes, code->process, address, code->time_ns, false)
            : NULL;

    return range && range->mapping->file ? builder_innermost_frame(builder, range->mapping, address)
                                         : builder_unmapped_frame(builder, address);
}

void go_stack_resolve(struct go_code *code, const struct go_profile *profile,
                      const struct go_site *site, struct builder *builder, struct go_stack *out)
{
    struct frames frames = {code, NULL, site->frame_count};
    size_t depth = 0;

    if (frames.count)
        frames.returns = profile->frames.items + site->first_frame;
    out->len = 0;
    out->is_whole = frames.count && frames.count < LOWEST_DEPTH_LIMIT;
    while (depth < frames.count && frame_at(&frames, depth).kind != GO_FRAME_PLAIN)
        depth++;
    if (depth == frames.count) /* the runtime allocated for itself */
        depth = 0;
    while (depth < frames.count) {
        uint64_t address = frames.returns[depth] - 1;
        size_t count = count_inlined(&frames, depth);

        if (frame_at(&frames, depth).kind == GO_FRAME_GOEXIT)
            out->is_whole = true;
        else if (!holds(code->mapping, address))
            out->locations[out->len++] = foreign_frame(code, address, builder);
        else if (count)
            out->locations[out->len++] = whole_frame(code, address, builder);
        else
            out->locations[out->len++] = builder_innermost_frame(builder, code->mapping, address);
        depth += count ?: 1;
    }
    if (!out->is_whole || !out->len)
        out->locations[out->len++] = builder_marker_frame(builder, FRAME_NAME_TRUNCATED);
}

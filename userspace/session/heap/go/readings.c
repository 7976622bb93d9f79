#include "session/heap/go/readings.h"

#include <sys/param.h>

#include "session/heap/go/reports.h"

#define REMEMBERED_MAX_BYTES (64 * MIB)

static size_t remembered_bytes(const struct go_heap *heap)
{
    return heap->counted.len * sizeof(uint64_t) + go_profile_bytes(&heap->last_levels);
}

void go_readings_forget(struct go_heaps *heaps, struct go_heap *heap)
{
    heaps->remembered_bytes -= remembered_bytes(heap);
    go_profile_free(&heap->last_levels);
    VEC_FREE(&heap->counted);
}

static struct go_code code_of(const struct go_heaps *heaps, const struct go_heap *heap)
{
    const struct sample *head = &heap->head;
    const struct process *newest = process_table_newest(heaps->config.processes, head->pid);
    struct go_code code = {.mapping = heap->mapping,
                           .file = heap->file,
                           .processes = heaps->config.processes,
                           .time_ns = head->time_ns};

    if (newest && newest->image == head->image)
        code.process =
            process_table_resolve(heaps->config.processes, head->pid, head->image, head->time_ns);
    return code;
}

/* Without them the process's levels would fall to nothing, and come back as growth. */
void go_readings_repeat_levels(struct go_heaps *heaps, struct go_heap *heap, const char *cause)
{
    AUTO_FREE char *text =
        xasprintf("its Go heap is shown as it was last read, since it cannot be now: %s", cause);

    go_report(heaps, heap, REPORT_OLD, text);
    go_profile_copy_levels(&heap->last_levels, &heaps->profile);
}

/* Returns how many allocations of a site earlier readings have counted. Go's count falls once, when
 * its first collection is published. A part of the list cannot be matched with those readings. */
static uint64_t counted_of(const struct go_heap *heap, const struct go_profile *profile,
                           const struct go_site *site)
{
    size_t age = profile->sites.len - 1 - (size_t)(site - profile->sites.items);

    if (heap->needs_baseline ||
        (heap->counted.len && (heap->lacks_idle_buckets || profile->lacks_oldest)))
        return site->allocations;
    return age < heap->counted.len ? MIN(heap->counted.items[age], site->allocations) : 0;
}

void go_readings_remember(struct go_heaps *heaps, struct go_heap *heap)
{
    const struct go_profile *profile = &heaps->profile;

    if (heap->is_parsed)
        return;
    heaps->remembered_bytes -= remembered_bytes(heap);
    for (size_t age = 0; age < profile->sites.len; age++) {
        uint64_t allocations = profile->sites.items[profile->sites.len - 1 - age].allocations;

        if (age == heap->counted.len)
            VEC_PUSH(&heap->counted, 0);
        heap->counted.items[age] = MAX(heap->counted.items[age], allocations);
    }
    heap->needs_baseline &= profile->rate <= 0;
    go_profile_free(&heap->last_levels);
    go_profile_copy_levels(profile, &heap->last_levels);
    heaps->remembered_bytes += remembered_bytes(heap);
    if (heaps->remembered_bytes <= REMEMBERED_MAX_BYTES)
        return;
    go_readings_forget(heaps, heap);
    heap->needs_baseline = true;
    go_report(heaps, heap, REPORT_NO_ROOM,
              "the Go heaps are too large to remember, so later profiles lack its allocations");
}

static bool is_shown(const struct go_heap *heap, const struct go_profile *profile,
                     const struct go_site *site)
{
    return site->held || site->allocations > counted_of(heap, profile, site);
}

void go_readings_write(struct go_heaps *heaps, struct go_heap *heap, struct builder *builder)
{
    const struct go_profile *profile = &heaps->profile;
    AUTO_GO_CODE struct go_code code = code_of(heaps, heap);
    struct go_stack stack;

    builder_note_cgroup(builder, heap->head.cgroup, bytes_span(&heap->cgroup_names));
    if (code.process)
        process_table_note_sample(heaps->config.processes, code.process);

    uint32_t labels = builder_begin_heap(builder, &heap->head, heap->executable, profile->rate);

    VEC_FOR_EACH(site, &profile->sites) {
        if (!is_shown(heap, profile, site))
            continue;

        uint64_t counted = counted_of(heap, profile, site);
        struct go_amount all = go_estimate(site->allocations, site->block_bytes, profile->rate);
        struct go_amount old = go_estimate(counted, site->block_bytes, profile->rate);
        struct go_amount held = go_estimate(site->held, site->block_bytes, profile->rate);
        int64_t values[] = {all.objects - old.objects, all.bytes - old.bytes, held.objects,
                            held.bytes};

        if (builder_is_full(builder)) {
            stack.locations[0] = builder_marker_frame(builder, FRAME_NAME_LOST);
            stack.len = 1;
        } else {
            go_stack_resolve(&code, profile, site, builder, &stack);
        }
        builder_add_heap_sample(builder, labels, stack.locations, stack.len, values);
    }
    go_readings_remember(heaps, heap);
}

bool go_readings_learn_frames(struct go_heaps *heaps, struct go_heap *heap)
{
    AUTO_GO_CODE struct go_code code = {.mapping = heap->mapping, .file = heap->file};
    AUTO_VEC struct u64_list addresses = {0};

    VEC_FOR_EACH(site, &heaps->profile.sites) {
        if (is_shown(heap, &heaps->profile, site))
            go_stack_list_addresses(&code, &heaps->profile, site, &addresses);
    }
    return go_files_learn_frames(heaps->files, heap->file, heaps->asked, &addresses);
}

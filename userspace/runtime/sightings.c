#include "runtime/sightings.h"

void sightings_take(struct sightings *sightings, const struct inspector *inspector,
                    const struct address_space *space, const struct sighted_stack *stack)
{
    const struct mapped_range *range = NULL;

    *sightings = (struct sightings){.time_ns = stack->time_ns};
    for (size_t depth = 0; depth <= stack->caller_count && sightings->count < SIGHTINGS_MAX;
         depth++) {
        uint64_t address = depth ? stack->callers[depth - 1] : stack->leaf;

        if (range && address >= range->start && address < range->end)
            continue;
        range = address_space_find(space, address, stack->time_ns);
        if (!range)
            break;

        const struct mapping *mapping = range->mapping;

        sightings->ends_in_jit_code = code_region_is_anonymous(&mapping->region);
        if (inspector_prospect(inspector, &mapping->region, mapping->is_main_program))
            sightings->addresses[sightings->count++] = address;
    }
}

static struct object_file *file_of(const struct sightings *sightings,
                                   const struct address_space *space, size_t index)
{
    const struct mapped_range *range =
        address_space_find(space, sightings->addresses[index], sightings->time_ns);

    return range ? range->mapping->file : NULL;
}

void sightings_inspect(const struct sightings *sightings, struct inspector *inspector,
                       const struct address_space *space)
{
    for (size_t i = 0; i < sightings->count; i++) {
        struct object_file *object = file_of(sightings, space, i);

        if (object && object->is_elf)
            inspector_look(inspector, object);
    }
}

struct runtime_match sightings_match(const struct sightings *sightings,
                                     const struct inspector *inspector,
                                     const struct address_space *space)
{
    struct runtime_match match = {0};

    for (size_t i = 0; i < sightings->count; i++) {
        const struct inspected_file *file =
            inspector_recall(inspector, file_of(sightings, space, i));

        if (file && inspected_file_is_supported(file))
            return inspector_search_for(inspector, space, file->found->runtime);
    }
    for (uint32_t runtime = 0; runtime < RUNTIME_COUNT && !match.file; runtime++) {
        if (sightings->ends_in_jit_code && runtimes[runtime]->code_ends_native_walk)
            match = inspector_search_for(inspector, space, runtime);
    }
    return match;
}

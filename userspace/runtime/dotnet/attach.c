#include "runtime/dotnet/attach.h"

#include <stdlib.h>

#include "runtime/dotnet/build.h"
#include "runtime/dotnet/names.h"
#include "runtime/dotnet/precompiled.h"
#include "runtime/dotnet/walker.h"

#define NODE_POINTERS (1 << DOTNET_MAP_LEVEL_BITS)
#define MAX_VISITS 1024
#define FILE_MAX_BYTES (1024 * MIB)

/* A look at the first sections that hold managed code, of either kind. */
struct survey {
    const struct dotnet_offsets *offsets;
    struct target_memory *memory;
    size_t visits;
    bool has_heap;
    bool has_image;
};

static bool has_readable_metadata(const struct survey *survey, uint64_t module)
{
    struct assemblies assemblies = {0};
    struct reader reader;

    reader_open_memory(&reader, survey->memory);

    bool is_readable =
        assemblies_get(&assemblies, survey->offsets, survey->memory, &reader, module);

    assemblies_free(&assemblies);
    return is_readable;
}

static struct error *check_section(struct survey *survey, const struct dotnet_section *section)
{
    struct dotnet_image_info info;
    struct dotnet_heap heap;

    if (section->flags & DOTNET_SECTION_CODE_HEAP) {
        survey->has_heap = true;
        if (!target_read(survey->memory, section->heap, &heap, sizeof(heap)) ||
            heap.start < section->begin || heap.end > section->end || heap.map_base > heap.start)
            return error_new("its code heaps have an unknown layout");
    } else if (!section->flags && !survey->has_image) {
        survey->has_image = true;
        if (!precompiled_read_info(survey->offsets, survey->memory, section, &info) ||
            !has_readable_metadata(survey, section->module))
            return error_new("its modules have an unknown layout");
    }
    return NULL;
}

static bool is_over(const struct survey *survey)
{
    return (survey->has_heap && survey->has_image) || survey->visits >= MAX_VISITS;
}

/* Whatever is collectible may be freed while we look, so pointers with that flag are passed by. */
static bool is_lasting(uint64_t pointer)
{
    return pointer && pointer == (pointer & DOTNET_MAP_POINTER_MASK);
}

static struct error *check_fragments(struct survey *survey, uint64_t first)
{
    struct dotnet_fragment fragment = {.next = first};
    struct dotnet_section section;

    for (; is_lasting(fragment.next) && !is_over(survey); survey->visits++) {
        if (!target_read(survey->memory, fragment.next, &fragment, sizeof(fragment)) ||
            !target_read(survey->memory, fragment.section, &section, sizeof(section)) ||
            section.begin != fragment.begin || section.end != fragment.end ||
            section.begin >= section.end)
            return error_new("its map of code has an unknown layout");
        TRY(check_section(survey, &section));
    }
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the map has levels. */
static struct error *check_node(struct survey *survey, uint64_t node, int levels)
{
    uint64_t pointers[NODE_POINTERS];

    if (!levels)
        return check_fragments(survey, node);
    survey->visits++;
    if (!target_read(survey->memory, node, pointers, sizeof(pointers)))
        return error_new("its map of code cannot be read");
    for (size_t i = 0; i < NODE_POINTERS && !is_over(survey); i++) {
        if (is_lasting(pointers[i]))
            TRY(check_node(survey, pointers[i], levels - 1));
    }
    return NULL;
}

struct error *dotnet_attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    const struct dotnet_facts *facts = (const struct dotnet_facts *)target->file->facts;
    struct survey survey = {&facts->offsets, target->memory, .visits = 0};

    /* The first of the globals that a debugger is told of. */
    uint64_t map = target_u64(target->memory, target->load_bias + facts->globals);

    if (map && map - target->load_bias >= FILE_MAX_BYTES)
        return error_new("its table of globals has an unknown layout");
    if (map)
        TRY(check_node(&survey, map, DOTNET_MAP_LEVELS));
    out->is_early = !survey.has_heap && !survey.has_image;
    if (out->is_early)
        return NULL;

    struct dotnet_process *process = xcalloc(1, sizeof(*process));

    process->major = facts->major;
    process->layout = (struct dotnet_layout){map, facts->offsets, (uintptr_t)dotnet_cache_new()};
    memcpy(out->layout, &process->layout, sizeof(process->layout));
    out->state = process;
    return NULL;
}

void dotnet_forget(void *state)
{
    struct dotnet_process *process = state;

    assemblies_free(&process->assemblies);
    free((void *)(uintptr_t)process->layout.own_sites);
    free(process);
}

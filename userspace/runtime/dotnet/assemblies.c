#include "runtime/dotnet/assemblies.h"

#include <stdlib.h>

#define MAX_ASSEMBLIES 256

static void drop(struct assembly *assembly)
{
    if (assembly)
        free(assembly->path);
    free(assembly);
}

void assemblies_free(struct assemblies *assemblies)
{
    U64_MAP_FOR_EACH(slot, &assemblies->by_module)
        drop(slot->value);
    u64_map_free(&assemblies->by_module);
}

struct assembly *assemblies_get(struct assemblies *assemblies, const struct dotnet_offsets *offsets,
                                struct target_memory *memory, struct reader *reader,
                                uint64_t module)
{
    uint64_t owner = target_u64(memory, module + offsets->module_assembly);
    uint64_t image = target_u64(memory, owner + DOTNET_ASSEMBLY_IMAGE);
    struct dotnet_image_layout layout;

    if (!image || !target_read(memory, target_u64(memory, image + offsets->image_layout), &layout,
                               sizeof(layout)))
        return NULL;

    struct assembly found = {
        .image_object = image, .base = layout.base, .stamp = pe_image_stamp(reader, layout.base)};
    struct assembly *known = u64_map_get(&assemblies->by_module, module);

    /* An assembly that was unloaded leaves its addresses to the next. */
    if (known && known->image_object == image && known->base == found.base &&
        known->stamp == found.stamp)
        return known;
    if (!pe_image_open(reader, &layout, &found.image))
        return NULL;
    if (assemblies->by_module.len == MAX_ASSEMBLIES)
        assemblies_free(assemblies);
    known = xmemdup(&found, sizeof(found));
    drop(u64_map_put(&assemblies->by_module, module, known));
    return known;
}

#include "runtime/dotnet/names.h"

#include <stdio.h>

#include "runtime/dotnet/il_offset.h"
#include "runtime/dotnet/method_name.h"
#include "runtime/dotnet/pdb_search.h"
#include "runtime/dotnet/precompiled.h"
#include "runtime/dotnet/walker.h"
#include "runtime/marks.h"

#define NAME_OF_STUB "[stub]"
#define MODULE_NAME_BYTES 128

/* A place in one method's code. */
struct place {
    uint64_t method;
    uint64_t debug_info; /* or 0 */
    uint64_t native_offset;
};

/* A type's row in its module's metadata shares a word with flags. */
static uint32_t type_row(const struct dotnet_process *process, struct target_memory *memory,
                         uint64_t type)
{
    uint32_t word = target_u32(memory, type + DOTNET_TYPE_TOKEN);

    return word >> (process->major == 8 ? 16 : 8);
}

/* Of a module that the program has emitted, only the name is kept where we can read it. */
static bool name_emitted(const struct dotnet_offsets *offsets, struct target_memory *memory,
                         uint64_t module, struct runtime_line *out)
{
    uint64_t owner = target_u64(memory, module + offsets->module_assembly);
    uint64_t image;
    char name[MODULE_NAME_BYTES];

    if (!target_read(memory, owner + DOTNET_ASSEMBLY_IMAGE, &image, sizeof(image)) || image ||
        !target_string(memory, target_u64(memory, module + offsets->module_name), name,
                       sizeof(name)))
        return false;
    snprintf(out->function, sizeof(out->function), "[emitted in %s]", name);
    return *name;
}

static void refer_to_pdb(struct dotnet_process *process, struct target_memory *memory,
                         struct assembly *assembly, uint32_t row, struct place place,
                         struct runtime_line *out)
{
    if (!pdb_search(assembly, memory, &out->script))
        return;
    out->start = (int32_t)row;
    out->position =
        (int32_t)dotnet_il_offset(memory, process->major, place.debug_info, place.native_offset);
}

static bool name_method(struct dotnet_process *process, struct target_memory *memory,
                        struct place place, struct runtime_line *out)
{
    const struct dotnet_offsets *offsets = &process->layout.offsets;
    struct dotnet_method method;
    struct dotnet_chunk chunk;
    struct reader reader;

    if (!target_read(memory, place.method, &method, sizeof(method)) ||
        !target_read(memory, dotnet_chunk_of(place.method, &method), &chunk, sizeof(chunk)) ||
        method.chunk_index > chunk.size)
        return false;
    if (dotnet_is_dynamic(&method))
        return target_string(memory, target_u64(memory, place.method + offsets->dynamic_name),
                             out->function, sizeof(out->function)) &&
               *out->function;
    reader_open_memory(&reader, memory);

    uint32_t row = dotnet_method_row(&method, &chunk);
    uint64_t module = target_u64(memory, chunk.type + DOTNET_TYPE_MODULE);
    struct assembly *assembly =
        assemblies_get(&process->assemblies, offsets, memory, &reader, module);

    if (!assembly)
        return name_emitted(offsets, memory, module, out);
    if (!dotnet_method_name((struct metadata_view){&assembly->image.metadata, &reader},
                            type_row(process, memory, chunk.type), row, out->function))
        return false;
    refer_to_pdb(process, memory, assembly, row, place, out);
    return true;
}

static bool name_compiled(struct dotnet_process *process, struct target_memory *memory,
                          const struct runtime_frame *frame, struct runtime_line *out)
{
    struct dotnet_code_header header;

    if (!target_read(memory, target_u64(memory, frame->object - sizeof(uint64_t)), &header,
                     sizeof(header)))
        return false;

    struct place place = {header.method, header.debug_info, frame->detail};

    if (frame->kind == DOTNET_COMPILED)
        return (uint32_t)header.method == frame->check && name_method(process, memory, place, out);
    /* Checked last, so that it also covers the reads of the name. */
    return name_method(process, memory, place, out) &&
           dotnet_has_fingerprint(&process->layout, memory, header.method, frame->check);
}

bool dotnet_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    struct dotnet_process *process = state;
    struct runtime_line *line = &out->lines[0];
    struct place place = {0};

    out->is_compiled = true;
    out->count = 1;
    switch (frame->kind) {
    case DOTNET_COMPILED:
    case DOTNET_COLLECTIBLE:
        return name_compiled(process, target->memory, frame, line);
    case DOTNET_LOOKED_UP_LATE:
        if (!name_compiled(process, target->memory, frame, line))
            return false;
        mark_as_guess(out, 0);
        return true;
    case DOTNET_PRECOMPILED:
        place.method = precompiled_method(&process->layout.offsets, target->memory, frame->object,
                                          frame->detail);
        return place.method && name_method(process, target->memory, place, line);
    case DOTNET_STUB:
        snprintf(line->function, sizeof(line->function), NAME_OF_STUB);
        return true;
    default:
        return false;
    }
}

#include "runtime/dotnet/build.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "runtime/symbols.h"

#define FIRST_MAJOR 8
#define FIRST_DESCRIBED_MAJOR 9

/* Offsets differ between architectures, and those that are built in are x86-64's. Elsewhere the
 * descriptor has to list every field, which it does from this version on. */
#define FIRST_FULLY_DESCRIBED_MAJOR 10
#define HAS_KNOWN_OFFSETS (ARCH_ELF_MACHINE == EM_X86_64)

#define SEARCH_MAX_BYTES (64 * MIB)
#define SEARCH_STEP_BYTES (256 * KIB)
#define DESCRIPTOR_MAX_BYTES (64 * KIB)
#define OFFSET_LIMIT 8192

#define VERSION_START "@(#)Version "
#define DESCRIPTOR_START "{\"version\":0,\"baseline\":"

/* By major version. From 9 on, a build's data descriptor has the last word on those that it lists.
 */
static const struct dotnet_offsets known_offsets[] = {
    {.module_name = 264,
     .module_assembly = 272,
     .module_image_info = 1152,
     .image_layout = 120,
     .entry_point_map = 432,
     .dynamic_name = 24},
    {.module_name = 264,
     .module_assembly = 280,
     .module_image_info = 984,
     .image_layout = 120,
     .entry_point_map = 432,
     .dynamic_name = 32},
    {.module_name = 192,
     .module_assembly = 216,
     .module_image_info = 704,
     .image_layout = 128,
     .entry_point_map = 360,
     .dynamic_name = 32},
};

struct field {
    const char *type;
    const char *name;
    size_t offset;
};

static const struct field fixed_fields[] = {
    {"RangeSectionMap", "TopLevelData", 0},
    {"RangeSectionFragment", "RangeBegin", offsetof(struct dotnet_fragment, begin)},
    {"RangeSectionFragment", "RangeSection", offsetof(struct dotnet_fragment, section)},
    {"RangeSection", "Flags", offsetof(struct dotnet_section, flags)},
    {"RangeSection", "R2RModule", offsetof(struct dotnet_section, module)},
    {"RangeSection", "HeapList", offsetof(struct dotnet_section, heap)},
    {"CodeHeapListNode", "MapBase", offsetof(struct dotnet_heap, map_base)},
    {"CodeHeapListNode", "HeaderMap", offsetof(struct dotnet_heap, nibble_map)},
    {"RealCodeHeader", "MethodDesc", offsetof(struct dotnet_code_header, method)},
    {"RealCodeHeader", "UnwindInfos", offsetof(struct dotnet_code_header, first_function)},
    {"RuntimeFunction", "!", sizeof(struct dotnet_function)},
    {"RuntimeFunction", "UnwindData", offsetof(struct dotnet_function, unwind_info)},
    {"ReadyToRunInfo", "CompositeInfo", offsetof(struct dotnet_image_info, composite_info)},
    {"ReadyToRunInfo", "RuntimeFunctions", offsetof(struct dotnet_image_info, functions)},
    {"ReadyToRunInfo", "NumHotColdMap", offsetof(struct dotnet_image_info, cold_part_count)},
    {"MethodDesc", "ChunkIndex", offsetof(struct dotnet_method, chunk_index)},
    {"MethodDesc", "Flags", offsetof(struct dotnet_method, flags)},
    {"MethodDescChunk", "!", sizeof(struct dotnet_chunk)},
    {"MethodDescChunk", "FlagsAndTokenRange", offsetof(struct dotnet_chunk, token_high)},
    {"MethodTable", "MTFlags2", DOTNET_TYPE_TOKEN},
    {"MethodTable", "Module", DOTNET_TYPE_MODULE},
    {"PEAssembly", "PEImage", DOTNET_ASSEMBLY_IMAGE},
    {"PEImageLayout", "Base", offsetof(struct dotnet_image_layout, base)},
    {"PEImageLayout", "Flags", offsetof(struct dotnet_image_layout, flags)},
};

/* Reads the string in the file's data that has this start. `out` is "" where there is none. */
static void find_string(const struct elf_file *file, const char *start, char *out, size_t size)
{
    AUTO_FREE char *buffer = xcalloc(1, SEARCH_STEP_BYTES);
    size_t start_len = strlen(start);
    uint64_t searched = 0;

    *out = '\0';
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD)
            continue;
        for (uint64_t done = 0; done < segment->p_filesz && searched < SEARCH_MAX_BYTES;
             done += SEARCH_STEP_BYTES - start_len, searched += SEARCH_STEP_BYTES) {
            uint64_t offset = segment->p_offset + done;
            size_t len = elf_file_read(file, offset, buffer,
                                       MIN(SEARCH_STEP_BYTES, segment->p_filesz - done));
            const char *found = memmem(buffer, len, start, start_len);

            if (found) {
                out[elf_file_read(file, offset + (uint64_t)(found - buffer), out, size - 1)] = '\0';
                return;
            }
        }
    }
}

/* The third number of a file's version is 100 times the patch, plus the year. Returns the major. */
static unsigned long read_version(const struct elf_file *file, char out[RUNTIME_VERSION_BYTES])
{
    char text[64];
    char *rest = text + strlen(VERSION_START);
    unsigned long parts[3];

    find_string(file, VERSION_START, text, sizeof(text));
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (!*text)
            return 0;
        parts[i] = strtoul(rest, &rest, 10);
        if (*rest++ != '.' || parts[i] > UINT16_MAX)
            return 0;
    }
    snprintf(out, RUNTIME_VERSION_BYTES, "%lu.%lu.%lu", parts[0], parts[1], parts[2] / 100);
    return parts[0];
}

/* A field is its offset, or a list that starts with that. Returns whether it is there. */
static bool described(const json_t *types, const char *type, const char *name, uint32_t *offset)
{
    const json_t *field = json_object_get(json_object_get(types, type), name);

    if (json_is_array(field))
        field = json_array_get(field, 0);
    if (!json_is_integer(field) || (uint64_t)json_integer_value(field) >= OFFSET_LIMIT)
        return false;
    *offset = (uint32_t)json_integer_value(field);
    return true;
}

static struct error *follow_descriptor(const json_t *types, struct dotnet_offsets *offsets)
{
    uint32_t offset;

    if (!json_is_object(types))
        return error_new("its data descriptor cannot be read");
    for (const struct field *field = fixed_fields; field < fixed_fields + ARRAY_LEN(fixed_fields);
         field++) {
        if (described(types, field->type, field->name, &offset) ? offset != field->offset
                                                                : !HAS_KNOWN_OFFSETS)
            return error_new("its %s has another layout than the usual one", field->type);
    }

    /* The descriptor lists only the name's neighbour. */
    bool has_all = described(types, "Module", "Path", &offset);

    if (has_all)
        offsets->module_name = offset - (uint32_t)sizeof(uint64_t);
    has_all &= described(types, "Module", "PEAssembly", &offsets->module_assembly);
    has_all &= described(types, "Module", "ReadyToRunInfo", &offsets->module_image_info);
    has_all &= described(types, "PEImage", "LoadedImageLayout", &offsets->image_layout);
    has_all &=
        described(types, "ReadyToRunInfo", "EntryPointToMethodDescMap", &offsets->entry_point_map);
    has_all &= described(types, "DynamicMethodDesc", "MethodName", &offsets->dynamic_name);
    return has_all || HAS_KNOWN_OFFSETS ? NULL : error_new("its data descriptor lacks a field");
}

static struct error *read_descriptor(const struct elf_file *file, struct dotnet_offsets *offsets)
{
    AUTO_FREE char *text = xcalloc(1, DESCRIPTOR_MAX_BYTES);

    find_string(file, DESCRIPTOR_START, text, DESCRIPTOR_MAX_BYTES);

    json_t *descriptor = json_loads(text, 0, NULL);
    struct error *error = follow_descriptor(json_object_get(descriptor, "types"), offsets);

    json_decref(descriptor);
    return error;
}

struct error *dotnet_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct dotnet_facts *facts = (struct dotnet_facts *)out->facts;
    struct wanted_symbol globals = {.name = "g_dacTable"};
    unsigned long major = read_version(file, out->version);

    out->is_present = true;
    runtime_find_symbols(file, &globals, 1);
    if (file->machine != ARCH_ELF_MACHINE)
        return error_new("it is built for another architecture");
    if (!major)
        return error_new("the file does not say its version");
    if (major - FIRST_MAJOR >= ARRAY_LEN(known_offsets))
        return error_new("only versions %d to %zu are supported", FIRST_MAJOR,
                         FIRST_MAJOR + ARRAY_LEN(known_offsets) - 1);
    if (!HAS_KNOWN_OFFSETS && major < FIRST_FULLY_DESCRIBED_MAJOR)
        return error_new("on " ARCH_NAME ", versions before %d are not supported",
                         FIRST_FULLY_DESCRIBED_MAJOR);
    if (!globals.is_found)
        return error_new("it does not export g_dacTable");
    facts->globals = globals.address;
    facts->major = (uint32_t)major;
    facts->offsets = known_offsets[major - FIRST_MAJOR];
    return major < FIRST_DESCRIBED_MAJOR ? NULL : read_descriptor(file, &facts->offsets);
}

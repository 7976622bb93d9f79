/* Before the runtime first runs a precompiled method, it notes the method under its entry point in
 * a hash map. That covers generic methods and those of other assemblies, which the image's own
 * tables give only as signatures. */
#include "runtime/dotnet/precompiled.h"

#define IMAGE_SIGNATURE 0x525452 /* "RTR" */
#define MAP_BUCKETS 16           /* in HashMap */
#define BUCKET_SLOTS 4
#define MAX_PROBES 256
#define MAX_HANDLERS 256

/* In a bucket's first value: keys that belong here have gone on to other buckets. */
#define HAS_OVERFLOWED (UINT64_C(1) << 63)

#define NOT_READ UINT64_MAX

/* The first of a map's buckets holds only the number of the others. */
struct bucket {
    uint64_t keys[BUCKET_SLOTS];
    uint64_t values[BUCKET_SLOTS]; /* each is half of an address */
};

bool precompiled_read_info(const struct dotnet_offsets *offsets, struct target_memory *memory,
                           const struct dotnet_section *section, struct dotnet_image_info *out)
{
    uint64_t info = target_u64(memory, section->module + offsets->module_image_info);

    return target_read(memory, info, out, sizeof(*out)) && out->module == section->module &&
           out->functions - section->begin < section->end - section->begin &&
           target_u32(memory, out->header) == IMAGE_SIGNATURE;
}

/* By double hashing. Returns 0 where the key is not there. */
static uint64_t look_up(struct target_memory *memory, uint64_t buckets, uint64_t key)
{
    uint32_t count = target_u32(memory, buckets);
    uint32_t hash = (uint32_t)(key >> 2);
    struct bucket bucket;

    if (count < 2)
        return NOT_READ;
    for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
        if (probe == count)
            return 0;
        if (!target_read(memory, buckets + (1 + (uint64_t)(hash % count)) * sizeof(bucket), &bucket,
                         sizeof(bucket)))
            break;
        for (size_t slot = 0; slot < BUCKET_SLOTS; slot++) {
            if (bucket.keys[slot] == key)
                return bucket.values[slot] << 1 ?: NOT_READ;
        }
        if (!(bucket.values[0] & HAS_OVERFLOWED))
            return 0;
        hash += 1 + ((uint32_t)(key >> 5) + 1) % (count - 1);
    }
    return NOT_READ;
}

uint64_t precompiled_method(const struct dotnet_offsets *offsets, struct target_memory *memory,
                            uint64_t section_address, uint64_t function_index)
{
    struct dotnet_section section;
    struct dotnet_image_info info;
    struct dotnet_function function;
    uint64_t method = 0;

    if (!target_read(memory, section_address, &section, sizeof(section)) ||
        !precompiled_read_info(offsets, memory, &section, &info) ||
        function_index >= info.function_count)
        return 0;

    uint64_t map = info.composite_info + offsets->entry_point_map;
    uint64_t buckets = target_u64(memory, map + MAP_BUCKETS);

    /* A method's exception handlers follow its body. A cold part lies elsewhere. */
    uint64_t tries = info.cold_part_count ? 1 : MAX_HANDLERS;

    for (uint64_t back = 0; !method && back < tries && back <= function_index; back++) {
        if (!target_read(memory, info.functions + (function_index - back) * sizeof(function),
                         &function, sizeof(function)))
            return 0;
        method = look_up(memory, buckets, section.begin + function.begin);
    }
    /* A map that has grown meanwhile has freed the buckets that were read. */
    return method == NOT_READ || target_u64(memory, map + MAP_BUCKETS) != buckets ? 0 : method;
}

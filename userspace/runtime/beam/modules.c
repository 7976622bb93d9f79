#include "runtime/beam/modules.h"

#include "base/hash.h"

#define MAX_SEEN_MODULES 8192
#define LIST_ATTEMPTS 3
#define WINDOW_WORDS 512

/* BeamCodeHeader, in words. The address of the MD5 sum is the last but one before the functions. */
#define HEADER_MAX_WORDS 24
#define HEADER_FUNCTION_COUNT 0
#define HEADER_LINES 9
#define HEADER_MAX_PADDING 512 /* OTP 25 has trampolines there */

#define LINE_BITS 24

/* Module, in words. It has a record of the current code and then one of the old, each of 6 to 8
 * words by release. */
#define ENTRY_NEXT 0
#define ENTRY_HASH 1
#define ENTRY_CURRENT 4
#define RECORD_HEADER 0
#define RECORD_SIZES 1
#define RECORD_REGION 4
#define RECORD_MIN_WORDS 6
#define RECORD_MAX_WORDS 8
#define ENTRY_WORDS (ENTRY_CURRENT + RECORD_MAX_WORDS + RECORD_REGION + 1)
#define NO_CODE_AND_NO_CATCHES 0xffffffff00000000

#define FIBONACCI_MULTIPLIER UINT64_C(11400714819323198485)
#define BUCKET_MAX_ENTRIES 64

struct line_table {
    uint64_t files;
    uint32_t location_bytes;
    uint32_t padding;
    uint64_t locations;

    /* Then for each function, and one more, where its addresses begin in an array of them all. */
    uint64_t addresses;
};

/* Among `count` sorted entries of `stride` words, finds the last that starts at or before
 * `address`, and gives its first word and the one that follows. */
static bool search(struct target_memory *memory, uint64_t array, uint64_t count, size_t stride,
                   uint64_t address, uint64_t *index, uint64_t pair[2])
{
    uint64_t words[WINDOW_WORDS + 1];
    uint64_t first = 0;

    if (!count || count > UINT32_MAX)
        return false;
    while (count * stride > WINDOW_WORDS) {
        uint64_t half = count / 2;
        bool is_later =
            target_u64(memory, array + (first + half) * stride * sizeof(*words)) <= address;

        first += is_later ? half : 0;
        count = is_later ? count - half : half;
    }
    if (!target_read(memory, array + first * stride * sizeof(*words), words,
                     ((count - 1) * stride + 2) * sizeof(*words)))
        return false;
    while (count && words[(count - 1) * stride] > address)
        count--;
    if (!count)
        return false;
    *index = first + count - 1;
    pair[0] = words[(count - 1) * stride];
    pair[1] = words[(count - 1) * stride + 1];
    return address < pair[1];
}

/* A list is freed two loads after it was the active one. */
static bool find_range(const struct beam_modules *modules, struct target_memory *memory,
                       uint64_t address, struct beam_range *out)
{
    for (int attempt = 0; attempt < LIST_ATTEMPTS; attempt++) {
        uint32_t active = target_u32(memory, modules->active_index);
        struct beam_module_list list;
        uint64_t index, pair[2];

        if (active >= BEAM_CODE_INDEXES ||
            !target_read(memory, modules->lists + active * sizeof(list), &list, sizeof(list)))
            return false;

        bool is_found = search(memory, list.items, list.count, 2, address, &index, pair);

        if (target_u32(memory, modules->active_index) != active)
            continue;
        if (is_found)
            *out = (struct beam_range){pair[0], pair[1] - pair[0]};
        return is_found;
    }
    return false;
}

static bool read_module(const struct beam_modules *modules, struct target_memory *memory,
                        uint64_t address, struct beam_module *out)
{
    size_t functions = modules->functions_offset / sizeof(uint64_t);
    uint64_t header[HEADER_MAX_WORDS];
    uint64_t md5[2] = {0};

    if (!find_range(modules, memory, address, &out->range) ||
        !target_read(memory, out->range.start, header, sizeof(header)))
        return false;
    out->function_count = header[HEADER_FUNCTION_COUNT];
    out->lines = header[HEADER_LINES];

    uint64_t table_end = out->range.start + (functions + out->function_count + 1) * sizeof(*header);

    if (header[functions] - table_end > HEADER_MAX_PADDING ||
        !target_read(memory, header[functions - 2], md5, sizeof(md5)))
        return false;
    out->functions = (struct beam_range){
        header[functions], target_u64(memory, table_end - sizeof(*header)) - header[functions]};
    out->digest = hash_combine(hash_bytes(md5, sizeof(md5)), out->range.bytes);
    out->digest = hash_combine(out->digest, hash_bytes(header, sizeof(header)));
    return true;
}

bool beam_modules_are_readable(const struct beam_modules *modules, struct target_memory *memory)
{
    for (int attempt = 0; attempt < LIST_ATTEMPTS; attempt++) {
        uint64_t list = modules->lists +
                        target_u32(memory, modules->active_index) * sizeof(struct beam_module_list);
        struct beam_module module;

        if (read_module(modules, memory, target_u64(memory, target_u64(memory, list)), &module))
            return true;
    }
    return false;
}

static bool overlaps(const struct beam_range *a, const struct beam_range *b)
{
    return beam_range_holds(a, b->start) || beam_range_holds(b, a->start);
}

static bool read_entry(const struct beam_modules *modules, struct target_memory *memory,
                       uint64_t atom, uint64_t entry[ENTRY_WORDS])
{
    uint64_t table =
        modules->tables + (uint64_t)target_u32(memory, modules->active_index) * BEAM_TABLE_BYTES;
    uint32_t shift = target_u32(memory, table + BEAM_TABLE_SHIFT) % 64;
    uint64_t hash = atom >> BEAM_ATOM_INDEX_SHIFT;
    uint64_t bucket = (hash ^ hash >> shift) * FIBONACCI_MULTIPLIER >> shift;
    uint64_t address = target_u64(memory, target_u64(memory, table + BEAM_TABLE_BUCKETS) +
                                              bucket * sizeof(uint64_t));

    for (int seen = 0; address && seen < BUCKET_MAX_ENTRIES; seen++) {
        if (!target_read(memory, address, entry, ENTRY_WORDS * sizeof(*entry)))
            return false;
        if (entry[ENTRY_HASH] == hash)
            return true;
        address = entry[ENTRY_NEXT];
    }
    return false;
}

/* A purge empties the record of a module's old code, but leaves the address of its region there. So
 * a record that lacks even that shows that the module has never had other code than this. */
static bool is_first_version(const struct beam_modules *modules, struct target_memory *memory,
                             const struct beam_module *module)
{
    struct beam_function first = {.range = module->functions};
    uint64_t entry[ENTRY_WORDS];
    const uint64_t *current = entry + ENTRY_CURRENT;
    struct beam_mfa mfa;

    if (!modules->tables || !beam_function_mfa(memory, &first, &mfa) ||
        !read_entry(modules, memory, mfa.module, entry) ||
        current[RECORD_HEADER] != module->range.start || !current[RECORD_REGION])
        return false;
    for (size_t words = RECORD_MIN_WORDS; words <= RECORD_MAX_WORDS; words++) {
        const uint64_t *old = current + words;

        if (old[RECORD_SIZES] == NO_CODE_AND_NO_CATCHES)
            return !old[RECORD_HEADER] && !old[RECORD_REGION];
    }
    return false;
}

/* A module that is where it was may have been purged and loaded again, with another there in
 * between. Only a first version is sure to have stayed. */
static const struct beam_module *remember(struct beam_modules *modules, struct beam_module found,
                                          bool has_stayed)
{
    size_t kept = 0;

    VEC_FOR_EACH(old, &modules->seen) {
        if (!overlaps(&old->range, &found.range))
            modules->seen.items[kept++] = *old;
        else if (old->digest == found.digest && has_stayed)
            found.first_generation = old->first_generation;
    }
    modules->seen.len = kept < MAX_SEEN_MODULES ? kept : 0;
    VEC_PUSH(&modules->seen, found);
    return &modules->seen.items[modules->seen.len - 1];
}

static uint32_t read_generation(const struct beam_modules *modules, struct target_memory *memory)
{
    return target_u32(memory, modules->generation);
}

static const struct beam_module *find_module(struct beam_modules *modules,
                                             struct target_memory *memory, uint64_t address)
{
    uint32_t now = read_generation(modules, memory);
    struct beam_module found = {.first_generation = now, .last_generation = now};
    bool was_seen = false;

    VEC_FOR_EACH(module, &modules->seen) {
        if (!beam_range_holds(&module->range, address))
            continue;
        if (module->last_generation == now)
            return module;
        was_seen = true;
    }
    if (!read_module(modules, memory, address, &found))
        return NULL;

    bool has_stayed = was_seen && is_first_version(modules, memory, &found);

    return read_generation(modules, memory) == now ? remember(modules, found, has_stayed) : NULL;
}

bool beam_modules_find(struct beam_modules *modules, struct target_memory *memory, uint64_t address,
                       uint32_t generation, struct beam_function *out)
{
    const struct beam_module *module = find_module(modules, memory, address);
    uint64_t pair[2];

    if (!module ||
        generation - module->first_generation > module->last_generation - module->first_generation)
        return false;

    uint64_t table = module->range.start + modules->functions_offset;

    if (!search(memory, table, module->function_count, 1, address, &out->index, pair) ||
        !beam_range_holds(&module->range, pair[0]) ||
        !beam_range_holds(&module->range, pair[1] - 1))
        return false;
    out->range = (struct beam_range){pair[0], pair[1] - pair[0]};
    out->all_functions = module->functions;
    out->lines = module->lines;
    out->generation = module->last_generation;
    return true;
}

bool beam_modules_still_hold(const struct beam_modules *modules, struct target_memory *memory,
                             const struct beam_function *function)
{
    return read_generation(modules, memory) == function->generation;
}

bool beam_function_mfa(struct target_memory *memory, const struct beam_function *function,
                       struct beam_mfa *out)
{
    return target_read(memory, function->range.start + BEAM_FUNCTION_HEADER_BYTES - sizeof(*out),
                       out, sizeof(*out));
}

/* A file's number above a line's, or 0. */
static uint32_t location_at(struct target_memory *memory, const struct line_table *table,
                            uint64_t index)
{
    uint32_t location = 0;

    return target_read(memory, table->locations + index * table->location_bytes, &location,
                       table->location_bytes)
               ? location
               : 0;
}

void beam_function_locate(struct target_memory *memory, const struct beam_function *function,
                          uint64_t address, struct runtime_line *out)
{
    uint64_t slot = function->lines + offsetof(struct line_table, addresses) +
                    function->index * sizeof(uint64_t);
    struct line_table table;
    uint64_t own[2], pair[2], index;

    if (!function->lines || !target_read(memory, function->lines, &table, sizeof(table)) ||
        (table.location_bytes != sizeof(uint16_t) && table.location_bytes != sizeof(uint32_t)) ||
        !target_read(memory, slot, own, sizeof(own)) ||
        !search(memory, own[0], (own[1] - own[0]) / sizeof(uint64_t), 1, address, &index, pair))
        return;

    uint64_t first = (own[0] - table.addresses) / sizeof(uint64_t);
    uint32_t head = location_at(memory, &table, first);
    uint32_t here = location_at(memory, &table, first + index);
    uint32_t file = (here ?: head) >> LINE_BITS;

    if (!(here | head) ||
        !beam_string_text(memory, target_u64(memory, table.files + file * sizeof(uint64_t)),
                          out->file, sizeof(out->file)))
        return;
    out->line = here % (1 << LINE_BITS);
    out->start_line = head >> LINE_BITS == file ? head % (1 << LINE_BITS) : 0;
}

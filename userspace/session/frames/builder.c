#include "session/frames/builder.h"

#include <stdlib.h>

#include "profile/levels.h"
#include "session/frames/labeller.h"
#include "session/frames/namer.h"

#define PROFILE_MAX_BYTES (256 * MIB)
#define TIMELINE_MAX_MOMENTS 4000000
#define MAX_HEAP_SITES ((size_t)2 * 1024 * 1024)
#define NAME_OF_LOOP UINT32_MAX
#define NAME_OF_INNERMOST (UINT32_MAX - 1)
#define KERNEL_START UINT64_C(0xffff800000000000)

struct builder {
    struct profile *profile;
    const struct measures *measures;
    void (*on_named)(void *context);
    void *context;

    /* The keys are numbered as the profile's tables are. */
    struct intern mapping_keys;
    struct intern location_keys;

    VEC(uint64_t) main_program_frames; /* for each mapping */
    VEC(uint32_t) loop_locations;      /* they run a runtime's frames */
    VEC(uint32_t) innermost_locations;
    struct u64_map heap_sites;
    struct labeller labeller;
    struct namer *namer;
    uint32_t kernel_mapping;
    size_t awaited_samples;
    bool is_finishing;
};

struct mapping_key {
    uint64_t file_id; /* 0 where there is no file */
    uint64_t offset;  /* in the file; otherwise the address */
    uint64_t len;
    uint32_t is_interpreted;
    uint32_t runtime;
};

struct location_key {
    uint64_t address;
    uint32_t mapping;
    uint32_t name; /* a string, where the name is known from the start; or a NAME_OF_ */
};

/* Shares a table with location_key, whose size differs. */
struct jit_location_key {
    uint64_t address;
    uint64_t code_id;
    uint64_t padding;
};

struct builder *builder_new(struct symbolizer *symbolizer, const struct measures *measures,
                            void (*on_named)(void *context), void *context)
{
    struct builder *builder = xcalloc(1, sizeof(*builder));
    struct profile *profile = profile_new();

    *builder = (struct builder){
        .profile = profile,
        .namer = namer_new(symbolizer, profile, on_named, context),
        .measures = measures,
        .labeller = {.profile = profile, .measures = measures},
        .on_named = on_named,
        .context = context,
    };
    for (size_t i = 0; i < measures->len; i++)
        profile_add_sample_type(profile, measures->items[i].type, measures->items[i].unit);
    profile->period = measures->period;
    profile->period_type = profile->sample_types.items[measures->default_index];
    profile->default_sample_type = profile->period_type.type;
    if (measures->heap_rate && type_is_heap(measures->items[0].type))
        profile->period_type.type = profile_add_string(profile, HEAP_PERIOD_TYPE);
    else if (measures->heap_rate)
        heap_set_stream_rate(profile, measures->heap_rate);
    intern_add(&builder->mapping_keys, &(struct mapping_key){0}, sizeof(struct mapping_key));
    VEC_PUSH(&builder->main_program_frames, 0);
    return builder;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    namer_free(builder->namer);
    labeller_free(&builder->labeller);
    u64_map_free(&builder->heap_sites);
    VEC_FREE(&builder->main_program_frames);
    VEC_FREE(&builder->loop_locations);
    VEC_FREE(&builder->innermost_locations);
    intern_free(&builder->mapping_keys);
    intern_free(&builder->location_keys);
    profile_free(builder->profile);
    free(builder);
}

static uint32_t add_mapping(struct builder *builder, struct mapping_key key, uint64_t start,
                            const char *path)
{
    struct profile *profile = builder->profile;
    uint32_t index = intern_add(&builder->mapping_keys, &key, sizeof(key));

    if (index == profile->mappings.len) {
        struct profile_mapping mapping = {
            .start = start,
            .limit = start + key.len,
            .file_offset = key.file_id ? key.offset : key.runtime,
            .path = profile_add_string(profile, path),
            .has_functions = !key.file_id,
        };

        profile_add_mapping(profile, &mapping);
        VEC_PUSH(&builder->main_program_frames, 0);
    }
    return index;
}

/* Returns whether the location is new. */
static bool add_keyed_location(struct builder *builder, struct location_key key,
                               enum frame_kind kind, uint32_t *location)
{
    *location = intern_add(&builder->location_keys, &key, sizeof(key));
    if (*location < builder->profile->locations.len)
        return false;
    profile_add_location(builder->profile, key.mapping, key.address, kind);
    return true;
}

/* Returns whether the location is new. `name` may be NULL. */
static bool add_location(struct builder *builder, uint32_t mapping, uint64_t address,
                         enum frame_kind kind, const char *name, uint32_t *location)
{
    struct profile *profile = builder->profile;
    struct location_key key = {address, mapping, name ? profile_add_string(profile, name) : 0};

    if (!add_keyed_location(builder, key, kind, location))
        return false;
    if (name)
        profile_set_name(profile, *location, name);
    return true;
}

static uint32_t add_named_location(struct builder *builder, uint32_t mapping, uint64_t address,
                                   enum frame_kind kind, const char *name)
{
    uint32_t location;

    add_location(builder, mapping, address, kind, name, &location);
    return location;
}

/* `lines` is 0 for all that the address has, NAME_OF_LOOP or NAME_OF_INNERMOST. */
static uint32_t add_file_frame(struct builder *builder, const struct mapping *mapping,
                               uint64_t address, uint32_t lines)
{
    const struct code_region *region = &mapping->region;
    uint64_t len = region->end - region->start;

    struct mapping_key key = {
        .file_id = mapping->file->id, .offset = region->file_offset, .len = len};
    uint32_t index = add_mapping(builder, key, region->start, region->name);
    uint64_t shared_address =
        address - region->start + builder->profile->mappings.items[index].start;
    struct location_key place = {shared_address, index, lines};
    uint32_t location;

    builder->main_program_frames.items[index] += mapping->is_main_program;
    if (add_keyed_location(builder, place, FRAME_NATIVE, &location)) {
        namer_add(builder->namer, mapping->file, location);
        if (lines == NAME_OF_LOOP)
            VEC_PUSH(&builder->loop_locations, location);
        if (lines == NAME_OF_INNERMOST)
            VEC_PUSH(&builder->innermost_locations, location);
    }
    return location;
}

uint32_t builder_user_frame(struct builder *builder, const struct mapping *mapping,
                            uint64_t address, bool runs_runtime_frames)
{
    return add_file_frame(builder, mapping, address, runs_runtime_frames ? NAME_OF_LOOP : 0);
}

uint32_t builder_innermost_frame(struct builder *builder, const struct mapping *mapping,
                                 uint64_t address)
{
    return add_file_frame(builder, mapping, address, NAME_OF_INNERMOST);
}

/* A saved profile keeps a frame's kind in the name of its mapping, and its runtime as the offset.
 */
static uint32_t add_jit_mapping(struct builder *builder, uint64_t start, uint64_t end,
                                enum frame_kind kind, enum frame_runtime runtime)
{
    struct mapping_key key = {0, start, end - start, kind == FRAME_INTERPRETED, runtime};

    return add_mapping(builder, key, start,
                       key.is_interpreted ? INTERPRETED_MAPPING_NAME : ANONYMOUS_MAPPING_NAME);
}

bool builder_jit_frame(struct builder *builder, const struct mapping *mapping, uint64_t address,
                       uint64_t code_id, uint32_t *location)
{
    struct profile *profile = builder->profile;
    struct jit_location_key key = {.address = address, .code_id = code_id};

    *location = intern_add(&builder->location_keys, &key, sizeof(key));
    if (*location < profile->locations.len)
        return false;

    uint32_t index = add_jit_mapping(builder, mapping->region.start, mapping->region.end, FRAME_JIT,
                                     FRAME_RUNTIME_NONE);

    profile_add_location(profile, index, address, FRAME_JIT);
    profile_set_name(profile, *location, FRAME_NAME_ANONYMOUS);
    return true;
}

void builder_name_jit_frame(struct builder *builder, uint32_t location, const struct jit_name *name)
{
    struct profile *profile = builder->profile;
    struct profile_location *named = &profile->locations.items[location];
    struct profile_mapping *mapping = &profile->mappings.items[named->mapping];
    struct profile_function function = {.start_line = name->start_line};

    function.name = profile_add_string(profile, name->function);
    function.system_name = profile_add_string(profile, name->system_name ? name->system_name : "");
    function.filename = profile_add_string(profile, name->file ? name->file : "");

    struct profile_line line = {.function = profile_add_function(profile, &function),
                                .line = name->line};

    named->kind = name->kind;
    named->mapping =
        add_jit_mapping(builder, mapping->start, mapping->limit, name->kind, FRAME_RUNTIME_NONE);
    mapping = &profile->mappings.items[named->mapping];
    mapping->has_filenames |= function.filename != 0;
    mapping->has_line_numbers |= line.line != 0;
    profile_set_lines(profile, location, &line, 1);
}

uint32_t builder_runtime_frame(struct builder *builder, enum frame_runtime runtime,
                               const struct frame_name *name)
{
    struct profile *profile = builder->profile;
    enum frame_kind kind = name && name->is_compiled ? FRAME_JIT : FRAME_INTERPRETED;
    uint32_t index = add_jit_mapping(builder, 0, 1, kind, runtime); /* it holds address 0 alone */

    if (!name)
        return add_named_location(builder, index, 0, kind, FRAME_NAME_UNKNOWN);

    /* No other key has this size. */
    uint64_t key = name->digest + runtime;
    uint32_t location = intern_add(&builder->location_keys, &key, sizeof(key));

    if (location == profile->locations.len) {
        profile_add_location(profile, index, 0, kind);
        builder_rename_runtime_frame(builder, location, name);
    }
    return location;
}

void builder_rename_runtime_frame(struct builder *builder, uint32_t location,
                                  const struct frame_name *name)
{
    struct profile *profile = builder->profile;
    struct profile_mapping *mapping =
        &profile->mappings.items[profile->locations.items[location].mapping];
    struct profile_line lines[RUNTIME_MAX_INLINED];

    for (size_t i = 0; i < name->count; i++) {
        struct profile_function function = {.start_line = name->lines[i].start_line};

        function.name = profile_add_string(profile, name->lines[i].function);
        function.filename = profile_add_string(profile, name->lines[i].file);
        lines[i] = (struct profile_line){.function = profile_add_function(profile, &function),
                                         .line = name->lines[i].line};
        mapping->has_filenames |= function.filename != 0;
        mapping->has_line_numbers |= lines[i].line != 0;
    }
    mapping->has_inline_frames |= name->count > 1;
    profile_set_lines(profile, location, lines, name->count);
}

uint32_t builder_unmapped_frame(struct builder *builder, uint64_t address)
{
    return add_named_location(builder, 0, address, FRAME_NATIVE, FRAME_NAME_UNKNOWN);
}

uint32_t builder_marker_frame(struct builder *builder, const char *name)
{
    return add_named_location(builder, 0, 0, FRAME_MARKER, name);
}

const char *builder_detail_frame_name(const struct builder *builder, const struct sample *head)
{
    const struct detail_label *label = &builder->measures->details[head->source];

    return label->frames && head->detail < label->text_count ? label->frames[head->detail] : NULL;
}

uint32_t builder_kernel_frame(struct builder *builder, uint64_t address, const char *name)
{
    uint32_t location;

    if (address < KERNEL_START || address == UINT64_MAX)
        return builder_unmapped_frame(builder, address);
    if (!builder->kernel_mapping) {
        struct mapping_key key = {.offset = KERNEL_START, .len = UINT64_MAX - KERNEL_START};

        builder->kernel_mapping = add_mapping(builder, key, KERNEL_START, KERNEL_MAPPING_NAME);
    }
    if (name)
        return add_named_location(builder, builder->kernel_mapping, address, FRAME_KERNEL, name);

    /* A location that has a name already is that of code which has gone from there. */
    for (struct location_key key = {address, builder->kernel_mapping, UINT32_MAX};; key.name--) {
        if (add_keyed_location(builder, key, FRAME_KERNEL, &location))
            namer_add(builder->namer, NULL, location);
        if (!builder->profile->locations.items[location].line_count)
            return location;
    }
}

void builder_name_kernel_code(struct builder *builder, const struct code_region *region)
{
    namer_name_kernel_code(builder->namer, region);
}

void builder_note_cgroup(struct builder *builder, uint64_t hash, struct span names)
{
    if (names.len && !labeller_knows_cgroup(&builder->labeller, hash) && !builder_is_full(builder))
        labeller_add_cgroup(&builder->labeller, hash, names);
}

static int64_t value_of(const struct measure *measure, const struct sample *head)
{
    if (!(measure->sources >> head->source & 1))
        return 0;
    return (int64_t)(measure->is_weight ? head->weight : head->count);
}

uint32_t builder_add_sample(struct builder *builder, const struct sample *head,
                            const char *executable, const uint32_t *locations, size_t count)
{
    struct profile *profile = builder->profile;
    int64_t values[MAX_MEASURES];
    bool has_count = false;

    for (size_t i = 0; i < builder->measures->len; i++) {
        values[i] = value_of(&builder->measures->items[i], head);
        has_count |= !builder->measures->items[i].is_weight;
    }
    if (builder->measures->first_is_objects)
        values[0] = (int64_t)head->objects;

    struct profile_sample sample = {
        .stack = profile_add_stack(profile, locations, count),
        .labels = labeller_label(&builder->labeller, head, executable),
    };
    uint32_t index = profile_add_sample(profile, sample, values);

    if (!has_count)
        profile_add_taken(profile, index, (int64_t)head->count);
    return index;
}

uint32_t builder_begin_heap(struct builder *builder, const struct sample *head,
                            const char *executable, int64_t rate)
{
    struct profile *profile = builder->profile;

    /* A comparison judges noise by the profile's rate, so that has to be the coarsest in it. */
    if (rate > heap_rate(profile) && type_is_heap(builder->measures->items[0].type))
        profile->period = rate;
    else if (rate > heap_rate(profile))
        heap_set_stream_rate(profile, rate);
    return labeller_label(&builder->labeller, head, executable);
}

void builder_add_heap_sample(struct builder *builder, uint32_t labels, const uint32_t *locations,
                             size_t count, const int64_t heap_values[4])
{
    int64_t values[MAX_MEASURES] = {0};
    struct profile_sample sample = {profile_add_stack(builder->profile, locations, count), labels};

    memcpy(values + builder->measures->len - 4, heap_values, 4 * sizeof(*values));
    profile_add_sample(builder->profile, sample, values);
}

void builder_note_heap_site(struct builder *builder, uint64_t site, uint32_t sample, bool is_lost)
{
    bool is_known = u64_map_get(&builder->heap_sites, site);

    if (is_known ? !is_lost : site && builder->heap_sites.len < MAX_HEAP_SITES)
        u64_map_put(&builder->heap_sites, site, (void *)((uintptr_t)sample + 1));
}

void builder_forget_heap_site(struct builder *builder, uint64_t site)
{
    u64_map_remove(&builder->heap_sites, site);
}

const struct u64_map *builder_heap_sites(const struct builder *builder)
{
    return &builder->heap_sites;
}

void builder_add_comment(struct builder *builder, const char *text)
{
    VEC_PUSH(&builder->profile->comments, profile_add_string(builder->profile, text));
}

bool builder_add_moment(struct builder *builder, struct profile_moment moment)
{
    if (builder->profile->moments.len >= TIMELINE_MAX_MOMENTS)
        return false;
    VEC_PUSH(&builder->profile->moments, moment);
    return true;
}

bool builder_is_full(const struct builder *builder)
{
    return profile_memory_bytes(builder->profile) + intern_memory_bytes(&builder->location_keys) >
           PROFILE_MAX_BYTES;
}

void builder_release_orphans(struct builder *builder, uint64_t now_ns)
{
    namer_release_orphans(builder->namer, now_ns);
}

static void name_everything(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const uint64_t *frames = builder->main_program_frames.items;

    for (uint32_t mapping = 0; mapping < builder->main_program_frames.len; mapping++) {
        if (frames[mapping] > frames[profile->main_mapping])
            profile->main_mapping = mapping;
    }
    intern_free(&builder->location_keys);
    namer_ask_for_all(builder->namer);
}

void builder_expect_sample(struct builder *builder)
{
    builder->awaited_samples++;
}

void builder_got_sample(struct builder *builder)
{
    if (--builder->awaited_samples || !builder->is_finishing)
        return;
    name_everything(builder);
    builder->on_named(builder->context);
}

void builder_finish(struct builder *builder)
{
    builder->is_finishing = true;
    if (!builder->awaited_samples)
        name_everything(builder);
}

bool builder_is_finishing(const struct builder *builder)
{
    return builder->is_finishing;
}

struct profile *builder_take_profile(struct builder *builder)
{
    if (builder->awaited_samples || namer_is_waiting(builder->namer))
        return NULL;
    VEC_FOR_EACH(location, &builder->loop_locations)
        profile_drop_inlined(&builder->profile->locations.items[*location]);
    VEC_FREE(&builder->loop_locations);
    VEC_FOR_EACH(location, &builder->innermost_locations) {
        struct profile_location *named = &builder->profile->locations.items[*location];

        named->line_count = named->line_count ? 1 : 0;
    }
    return TAKE(builder->profile);
}

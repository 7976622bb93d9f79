/* Protobuf messages that follow each other read as one, with their repeated fields joined. So each
 * table entry is packed as a Profile of its own, and the whole message is never in memory.
 *
 * An entry gets its id when something first refers to it, and each table is written after those
 * that refer to it. That leaves out unused entries and gives ids 1, 2, 3... in table order. */
#include "format/pprof/pprof.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "format/pprof/pprof_fields.h"
#include "format/protobuf_message.h"
#include "format/protobuf_writer.h"
#include "io/gzip.h"
#include "profile.pb-c.h"
#include "profile/levels.h"
#include "profile/readings.h"
#include "profile/subtract.h"

typedef Perftools__Profiles__Function PbFunction;
typedef Perftools__Profiles__Line PbLine;
typedef Perftools__Profiles__Location PbLocation;
typedef Perftools__Profiles__Mapping PbMapping;
typedef Perftools__Profiles__Profile PbProfile;
typedef Perftools__Profiles__ValueType PbValueType;

#define PB_INIT(message) PERFTOOLS__PROFILES__##message##__INIT

/* What a heap profile's file says beside the profile's own comments. */
enum remark {
    REMARK_READING,
    REMARK_HOST,
    REMARK_COUNT
};

struct numbering {
    uint32_t *ids;       /* by index in the profile; 0 where there is none yet */
    VEC(uint32_t) order; /* indexes, by id */
};

struct mapping_use {
    bool is_used;
    bool is_kernel;
    bool has_unnamed;
};

struct writer {
    const struct profile *profile;
    struct gzip_writer *gzip;
    struct bytes packed, sample, labels, inner;
    uint32_t *first_moments, *next_moments; /* a list for each sample, of indexes plus one */
    struct numbering strings, functions, locations, mappings;
    struct mapping_use *mapping_uses;
    char *remarks[REMARK_COUNT]; /* comments or NULL, numbered after the profile's strings */
};

static uint32_t id_of(struct numbering *numbering, uint32_t index)
{
    if (!numbering->ids[index]) {
        VEC_PUSH(&numbering->order, index);
        numbering->ids[index] = (uint32_t)numbering->order.len;
    }
    return numbering->ids[index];
}

static void numbering_free(struct numbering *numbering)
{
    free(numbering->ids);
    VEC_FREE(&numbering->order);
}

static int64_t string_id(struct writer *writer, uint32_t string)
{
    return string ? id_of(&writer->strings, string) : 0;
}

static void emit(struct writer *writer, const PbProfile *fields)
{
    gzip_write(writer->gzip, protobuf_pack(&fields->base, &writer->packed));
    writer->packed.len = 0;
}

#define EMIT_ENTRY(writer, table, entry)                                                           \
    do {                                                                                           \
        __typeof__(entry) entry_ = (entry);                                                        \
        PbProfile one_ = PB_INIT(PROFILE);                                                         \
        one_.n_##table = 1;                                                                        \
        one_.table = &entry_;                                                                      \
        emit(writer, &one_);                                                                       \
    } while (0)

static PbValueType convert_value_type(struct writer *writer, struct value_type type)
{
    PbValueType out = PB_INIT(VALUE_TYPE);

    out.type = string_id(writer, type.type);
    out.unit = string_id(writer, type.unit);
    return out;
}

static void write_header(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    PbValueType period_type = convert_value_type(writer, profile->period_type);
    PbProfile out = PB_INIT(PROFILE);
    AUTO_FREE int64_t *comments = xcalloc(profile->comments.len + REMARK_COUNT, sizeof(*comments));

    VEC_FOR_EACH(type, &profile->sample_types) {
        PbValueType sample_type = convert_value_type(writer, *type);

        EMIT_ENTRY(writer, sample_type, &sample_type);
    }
    VEC_FOR_EACH(comment, &profile->comments)
        comments[out.n_comment++] = string_id(writer, *comment);
    for (uint32_t i = 0; i < REMARK_COUNT; i++) {
        if (writer->remarks[i])
            comments[out.n_comment++] = string_id(writer, profile_string_count(profile) + i);
    }
    out.comment = comments;
    out.time_nanos = profile->time_ns;
    out.duration_nanos = profile->duration_ns;
    out.period_type = &period_type;
    out.period = profile->period;
    out.default_sample_type = string_id(writer, profile->default_sample_type);
    out.drop_frames = string_id(writer, profile->drop_frames);
    out.keep_frames = string_id(writer, profile->keep_frames);
    out.doc_url = string_id(writer, profile->doc_url);
    emit(writer, &out);
}

static void pack_labels(struct writer *writer, uint32_t labels)
{
    struct profile_labels set = profile_labels(writer->profile, labels);
    struct bytes *inner = &writer->inner;

    writer->labels.len = 0;
    for (const struct profile_label *label = set.items; label < set.items + set.len; label++) {
        /* Readers drop a 0 that has no unit. The key is the unit that they assume for others. */
        bool needs_unit = !label->text && !label->number && !label->unit;

        protobuf_put_number(inner, LABEL_KEY, (uint64_t)string_id(writer, label->key));
        protobuf_put_number(inner, LABEL_TEXT, (uint64_t)string_id(writer, label->text));
        protobuf_put_number(inner, LABEL_NUMBER, (uint64_t)label->number);
        protobuf_put_number(inner, LABEL_UNIT,
                            (uint64_t)string_id(writer, needs_unit ? label->key : label->unit));
        protobuf_put_inner(&writer->labels, SAMPLE_LABEL, inner);
    }
}

static void pack_moments(struct writer *writer, uint32_t sample)
{
    uint64_t time_ns = 0;

    for (uint32_t at = writer->first_moments[sample]; at; at = writer->next_moments[at - 1]) {
        const struct profile_moment *moment = &writer->profile->moments.items[at - 1];

        bytes_put_varint(&writer->inner, moment->time_ns - time_ns);
        bytes_put_varint(&writer->inner, moment->cpu);
        time_ns = moment->time_ns;
    }
    if (writer->inner.len)
        protobuf_put_inner(&writer->sample, PPROF_SAMPLE_MOMENTS, &writer->inner);
}

/* Samples are most of a file, so they are packed by hand. */
static void write_sample(struct writer *writer, uint32_t index, struct profile_stack stack)
{
    const struct profile *profile = writer->profile;
    const int64_t *values = profile_values(profile, index);

    for (size_t i = 0; i < stack.len; i++)
        bytes_put_varint(&writer->inner, id_of(&writer->locations, stack.locations[i]));
    if (stack.len)
        protobuf_put_inner(&writer->sample, SAMPLE_LOCATION, &writer->inner);
    for (size_t i = 0; i < profile->sample_types.len; i++)
        bytes_put_varint(&writer->inner, (uint64_t)values[i]);
    protobuf_put_inner(&writer->sample, SAMPLE_VALUE, &writer->inner);
    VEC_APPEND(&writer->sample, writer->labels.items, writer->labels.len);
    if (writer->first_moments)
        pack_moments(writer, index);
    protobuf_put_inner(&writer->packed, PROFILE_SAMPLE, &writer->sample);
    gzip_write(writer->gzip, bytes_span(&writer->packed));
    writer->packed.len = 0;
}

/* Looking a stack up in each comparison would double the misses of the cache. */
struct sorted_stack {
    const uint32_t *end;
    uint32_t len;
    uint32_t index;
};

static int compare_stacks(const void *left, const void *right)
{
    const struct sorted_stack *a = left, *b = right;
    const uint32_t *x = a->end, *y = b->end;
    size_t shared = MIN(a->len, b->len);

    for (; shared >= 4 && !memcmp(x - 4, y - 4, 4 * sizeof(*x)); shared -= 4)
        x -= 4, y -= 4;
    for (; shared; shared--) {
        if (*--x != *--y)
            return COMPARE(*x, *y);
    }
    return COMPARE(a->len, b->len);
}

/* For each stack, its place in the order from the root. Caller frees. */
static uint32_t *rank_stacks(const struct profile *profile)
{
    uint32_t count = intern_count(&profile->stacks);
    AUTO_FREE struct sorted_stack *stacks = xcalloc(count, sizeof(*stacks));
    uint32_t *ranks = xcalloc(count, sizeof(*ranks));

    for (uint32_t i = 0; i < count; i++) {
        struct profile_stack stack = profile_stack(profile, i);

        stacks[i] = (struct sorted_stack){stack.locations + stack.len, (uint32_t)stack.len, i};
    }
    qsort(stacks, count, sizeof(*stacks), compare_stacks);
    for (uint32_t i = 0; i < count; i++)
        ranks[stacks[i].index] = i;
    return ranks;
}

/* A stable counting sort of `order`, by `keys[order[i]]`, which are below `key_count`. */
static void sort_by_key(uint32_t **order, uint32_t count, const uint32_t *keys, uint32_t key_count)
{
    AUTO_FREE uint32_t *starts = xcalloc((size_t)key_count + 1, sizeof(*starts));
    AUTO_FREE uint32_t *unsorted = *order;

    *order = xcalloc(count, sizeof(**order));
    for (uint32_t i = 0; i < count; i++)
        starts[keys[i] + 1]++;
    for (uint32_t key = 0; key < key_count; key++)
        starts[key + 1] += starts[key];
    for (uint32_t i = 0; i < count; i++)
        (*order)[starts[keys[unsorted[i]]]++] = unsorted[i];
}

static uint32_t *count_up(uint32_t count)
{
    uint32_t *numbers = xcalloc(count, sizeof(*numbers));

    for (uint32_t i = 0; i < count; i++)
        numbers[i] = i;
    return numbers;
}

/* Puts samples that share labels and callers side by side, within reach of gzip's window. */
static uint32_t *order_samples(const struct profile *profile)
{
    uint32_t count = profile_sample_count(profile), stack_count = intern_count(&profile->stacks);
    AUTO_FREE uint32_t *ranks = rank_stacks(profile);
    AUTO_FREE uint32_t *keys = xcalloc(count, sizeof(*keys));
    uint32_t *order = count_up(count);

    for (uint32_t i = 0; i < count; i++)
        keys[i] = ranks[profile_sample(profile, i).stack];
    sort_by_key(&order, count, keys, stack_count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = profile_sample(profile, i).labels;
    sort_by_key(&order, count, keys, intern_count(&profile->label_sets));
    return order;
}

static void link_moments(struct writer *writer)
{
    const struct profile *profile = writer->profile;

    writer->first_moments = xcalloc(profile_sample_count(profile), sizeof(uint32_t));
    writer->next_moments = xcalloc(profile->moments.len, sizeof(uint32_t));
    for (uint32_t at = (uint32_t)profile->moments.len; at; at--) {
        uint32_t *first = &writer->first_moments[profile->moments.items[at - 1].sample];

        writer->next_moments[at - 1] = *first;
        *first = at;
    }
}

static void write_samples(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    AUTO_FREE uint32_t *order = order_samples(profile);
    uint32_t labels = 0;

    if (profile->moments.len)
        link_moments(writer);
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_sample sample = profile_sample(profile, order[i]);

        if (sample.labels != labels)
            pack_labels(writer, sample.labels);
        labels = sample.labels;
        write_sample(writer, order[i], profile_stack(profile, sample.stack));
    }
}

static void survey_mappings(struct writer *writer)
{
    VEC_FOR_EACH(index, &writer->locations.order) {
        const struct profile_location *location = &writer->profile->locations.items[*index];
        struct mapping_use *use = &writer->mapping_uses[location->mapping];

        use->is_used = true;
        use->is_kernel |= location->kind == FRAME_KERNEL;
        use->has_unnamed |= !location->line_count;
    }
}

enum main_rank {
    RANK_UNUSED,
    RANK_KERNEL,
    RANK_NO_FILE,
    RANK_LIBRARY,
    RANK_PROGRAM
};

static enum main_rank rank_mapping(const struct writer *writer, uint32_t index)
{
    const char *path = profile_string(writer->profile, writer->profile->mappings.items[index].path);

    if (!writer->mapping_uses[index].is_used)
        return RANK_UNUSED;
    if (writer->mapping_uses[index].is_kernel || !strcmp(path, KERNEL_MAPPING_NAME))
        return RANK_KERNEL;
    if (path[0] != '/' || path[1] == '/')
        return RANK_NO_FILE;
    return strstr(strrchr(path, '/'), ".so") ? RANK_LIBRARY : RANK_PROGRAM;
}

/* pprof takes the first mapping for the main program. */
static uint32_t choose_main_mapping(const struct writer *writer)
{
    uint32_t best = writer->profile->main_mapping;
    enum main_rank best_rank = RANK_UNUSED;

    if (best && rank_mapping(writer, best) != RANK_KERNEL)
        return best;
    for (uint32_t index = 1; index < writer->profile->mappings.len; index++) {
        enum main_rank rank = rank_mapping(writer, index);

        if (rank > best_rank) {
            best = index;
            best_rank = rank;
        }
    }
    return best;
}

static void write_location(struct writer *writer, uint32_t index)
{
    const struct profile_location *location = &writer->profile->locations.items[index];
    AUTO_FREE PbLine *lines = xcalloc(location->line_count, sizeof(*lines));
    AUTO_FREE PbLine **line_list = xcalloc(location->line_count, sizeof(PbLine *));
    PbLocation out = PB_INIT(LOCATION);

    for (size_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &writer->profile->lines.items[location->first_line + i];

        lines[i] = (PbLine)PB_INIT(LINE);
        lines[i].function_id = id_of(&writer->functions, line->function);
        lines[i].line = line->line;
        lines[i].column = line->column;
        lines[i].discriminator = line->discriminator;
        line_list[i] = &lines[i];
    }
    out.id = id_of(&writer->locations, index);
    out.mapping_id = location->mapping ? id_of(&writer->mappings, location->mapping) : 0;
    out.address = location->address;
    out.n_line = location->line_count;
    out.line = line_list;
    EMIT_ENTRY(writer, location, &out);
}

static void write_mapping(struct writer *writer, uint32_t index)
{
    const struct profile_mapping *mapping = &writer->profile->mappings.items[index];
    PbMapping out = PB_INIT(MAPPING);

    out.id = id_of(&writer->mappings, index);
    out.memory_start = mapping->start;
    out.memory_limit = mapping->limit;
    out.file_offset = mapping->file_offset;
    out.filename = string_id(writer, mapping->path);
    out.build_id = string_id(writer, mapping->build_id);
    /* Unless this is set, pprof names the frames again, from any file that it finds at the path. */
    out.has_functions = mapping->has_functions || !writer->mapping_uses[index].has_unnamed;
    out.has_filenames = mapping->has_filenames;
    out.has_line_numbers = mapping->has_line_numbers;
    out.has_inline_frames = mapping->has_inline_frames;
    EMIT_ENTRY(writer, mapping, &out);
}

/* pprof demangles a name that equals its system name, or cuts its brackets out. */
static bool pprof_would_rewrite(const struct profile *profile,
                                const struct profile_function *function)
{
    const char *name = profile_string(profile, function->name);
    size_t underscores = strspn(name, "_");

    return function->name == function->system_name &&
           (strpbrk(name, "<>[]:") ||
            (!profile->leaves_demangling && underscores && strspn(name + underscores, "ZRG")));
}

static void write_function(struct writer *writer, uint32_t index)
{
    const struct profile_function *function = profile_function(writer->profile, index);
    PbFunction out = PB_INIT(FUNCTION);

    out.id = id_of(&writer->functions, index);
    out.name = string_id(writer, function->name);
    if (!pprof_would_rewrite(writer->profile, function))
        out.system_name = string_id(writer, function->system_name);
    out.filename = string_id(writer, function->filename);
    out.start_line = function->start_line;
    EMIT_ENTRY(writer, function, &out);
}

static void write_string(struct writer *writer, uint32_t index)
{
    uint32_t count = profile_string_count(writer->profile);

    EMIT_ENTRY(writer, string_table,
               index < count ? (char *)profile_string(writer->profile, index)
                             : writer->remarks[index - count]);
}

static void write_tables(struct writer *writer)
{
    write_header(writer);
    write_samples(writer);
    survey_mappings(writer);

    uint32_t main_mapping = choose_main_mapping(writer);

    if (main_mapping)
        id_of(&writer->mappings, main_mapping);
    VEC_FOR_EACH(index, &writer->locations.order)
        write_location(writer, *index);
    VEC_FOR_EACH(index, &writer->mappings.order)
        write_mapping(writer, *index);
    VEC_FOR_EACH(index, &writer->functions.order)
        write_function(writer, *index);
    write_string(writer, 0);
    VEC_FOR_EACH(index, &writer->strings.order)
        write_string(writer, *index);
}

struct error *pprof_write(const struct profile *profile, const struct format_options *options,
                          struct output_file *file)
{
    AUTO_PROFILE struct profile *difference = NULL;

    if (options && options->base) {
        TRY(profile_subtract(profile, options->base, options->compares_raw, &difference));
        profile = difference;
    }

    AUTO_FREE char *reading = levels_comment(profile);
    AUTO_FREE char *host = options && options->is_of_this_host && profile_has_levels(profile)
                               ? readings_host_comment()
                               : NULL;
    struct writer writer = {.profile = profile, .remarks = {reading, host}};

    TRY(gzip_open(file, &writer.gzip));
    writer.strings.ids = xcalloc(profile_string_count(profile) + REMARK_COUNT, sizeof(uint32_t));
    writer.functions.ids = xcalloc(profile_function_count(profile), sizeof(uint32_t));
    writer.locations.ids = xcalloc(profile->locations.len, sizeof(uint32_t));
    writer.mappings.ids = xcalloc(profile->mappings.len, sizeof(uint32_t));
    writer.mapping_uses = xcalloc(profile->mappings.len, sizeof(struct mapping_use));

    write_tables(&writer);

    gzip_close(writer.gzip);
    numbering_free(&writer.strings);
    numbering_free(&writer.functions);
    numbering_free(&writer.locations);
    numbering_free(&writer.mappings);
    free(writer.mapping_uses);
    free(writer.first_moments);
    free(writer.next_moments);
    VEC_FREE(&writer.packed);
    VEC_FREE(&writer.sample);
    VEC_FREE(&writer.labels);
    VEC_FREE(&writer.inner);
    return NULL;
}

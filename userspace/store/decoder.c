#include "store/decoder.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zstd.h>

#include "base/cursor.h"
#include "profile/levels.h"
#include "store/columns.h"

#define NO_LOCATION UINT32_MAX
#define MAX_PROFILE_BYTES (1024 * MIB)

struct caller {
    uint32_t parent;
    uint32_t location;
    uint32_t depth;
};

struct stored_sample {
    uint32_t caller;
    uint32_t leaf;
    uint32_t labels;
};

struct decoder {
    struct profile *profile;
    ZSTD_DCtx *decompressor;
    VEC(uint32_t) entries[TABLE_COUNT]; /* each one's index in `profile`, or in `callers` */
    uint32_t stand_ins[TABLE_COUNT];    /* for entries that were lost */
    VEC(struct caller) callers;
    struct intern stack_keys;
    VEC(uint32_t) stacks;  /* of `stack_keys` */
    VEC(uint64_t) reaches; /* for each mapping, the size that holds its locations so far */

    /* Of the interval that is being read. */
    struct bytes plain;
    struct cursor columns[COLUMN_COUNT];
    uint64_t newest[COLUMN_COUNT][TABLE_COUNT];
    VEC(struct profile_line) lines;
    VEC(struct profile_label) labels;
    VEC(struct stored_sample) samples;
    VEC(int64_t) values;
};

struct decoder *decoder_new(void)
{
    struct decoder *decoder = xcalloc(1, sizeof(*decoder));
    struct profile *profile = decoder->profile = profile_new();
    uint32_t name = profile_add_string(profile, FRAME_NAME_DAMAGED);
    uint32_t location = profile_add_location(profile, 0, 0, FRAME_MARKER);
    struct profile_label label = {.key = profile_add_string(profile, "comm"), .text = name};

    profile_set_name(profile, location, FRAME_NAME_DAMAGED);
    VEC_PUSH(&decoder->callers, {0});
    VEC_PUSH(&decoder->callers, {.location = location, .depth = 1});
    decoder->stand_ins[TABLE_STRINGS] = name;
    decoder->stand_ins[TABLE_FUNCTIONS] = profile->lines.items[0].function;
    decoder->stand_ins[TABLE_LOCATIONS] = location;
    decoder->stand_ins[TABLE_CALLERS] = 1;
    decoder->stand_ins[TABLE_LABELS] = profile_add_labels(profile, &label, 1);
    for (size_t table = 0; table < TABLE_COUNT; table++)
        VEC_PUSH(&decoder->entries[table], table == TABLE_LOCATIONS ? NO_LOCATION : 0);
    decoder->decompressor = ZSTD_createDCtx();
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    profile_free(decoder->profile);
    ZSTD_freeDCtx(decoder->decompressor);
    for (size_t table = 0; table < TABLE_COUNT; table++)
        VEC_FREE(&decoder->entries[table]);
    VEC_FREE(&decoder->callers);
    intern_free(&decoder->stack_keys);
    VEC_FREE(&decoder->stacks);
    VEC_FREE(&decoder->reaches);
    VEC_FREE(&decoder->plain);
    VEC_FREE(&decoder->lines);
    VEC_FREE(&decoder->labels);
    VEC_FREE(&decoder->samples);
    VEC_FREE(&decoder->values);
    free(decoder);
}

struct profile *decoder_profile(const struct decoder *decoder)
{
    return decoder->profile;
}

static uint64_t read_signed(struct cursor *cursor)
{
    uint64_t value = cursor_uleb128(cursor);

    return value >> 1 ^ -(value & 1);
}

static uint32_t look_up(struct decoder *decoder, enum column column, enum column table,
                        uint64_t entry)
{
    if (entry < decoder->entries[table].len)
        return decoder->entries[table].items[entry];
    cursor_fail(&decoder->columns[column]);
    return decoder->stand_ins[table];
}

static uint32_t read_entry(struct decoder *decoder, enum column column, enum column table)
{
    return look_up(decoder, column, table, cursor_uleb128(&decoder->columns[column]));
}

static uint32_t read_reference(struct decoder *decoder, enum column column, enum column table)
{
    uint64_t *newest = &decoder->newest[column][table];
    uint64_t code = cursor_uleb128(&decoder->columns[column]);
    uint64_t entry = code ? code - 1 : *newest + 1;

    *newest = MAX(*newest, entry);
    return look_up(decoder, column, table, entry);
}

static uint32_t read_string(struct decoder *decoder, struct cursor *in)
{
    return profile_add_string(decoder->profile, cursor_string(in));
}

static uint32_t read_function(struct decoder *decoder, struct cursor *in)
{
    uint64_t shape = cursor_uleb128(in);
    struct profile_function function = {.start_line = (uint32_t)(shape >> 1)};

    function.name = read_reference(decoder, TABLE_FUNCTIONS, TABLE_STRINGS);
    function.system_name =
        shape & 1 ? function.name : read_reference(decoder, TABLE_FUNCTIONS, TABLE_STRINGS);
    function.filename = read_reference(decoder, TABLE_FUNCTIONS, TABLE_STRINGS);
    return profile_add_function(decoder->profile, &function);
}

static uint32_t read_mapping(struct decoder *decoder, struct cursor *in)
{
    struct profile_mapping mapping = {0};

    mapping.path = read_reference(decoder, TABLE_MAPPINGS, TABLE_STRINGS);
    mapping.build_id = read_reference(decoder, TABLE_MAPPINGS, TABLE_STRINGS);
    mapping.file_offset = cursor_uleb128(in);
    mapping.start = mapping.limit = cursor_uleb128(in);
    return profile_add_mapping(decoder->profile, &mapping);
}

static void widen(struct profile_mapping *mapping, uint64_t size)
{
    mapping->limit = MAX(mapping->limit, mapping->start + MIN(size, UINT64_MAX - mapping->start));
}

static uint64_t *reach_of(struct decoder *decoder, uint32_t mapping)
{
    while (decoder->reaches.len <= mapping)
        VEC_PUSH(&decoder->reaches, 0);
    return &decoder->reaches.items[mapping];
}

static uint32_t read_extent(struct decoder *decoder, struct cursor *in)
{
    uint32_t index = read_reference(decoder, TABLE_EXTENTS, TABLE_MAPPINGS);
    struct profile_mapping *mapping = &decoder->profile->mappings.items[index];
    uint64_t size = cursor_uleb128(in);
    uint64_t flags = cursor_uleb128(in);

    if (index) {
        /* An earlier interval may have given it locations, and no range. */
        widen(mapping, size ? MAX(size, *reach_of(decoder, index)) : 0);
        mapping->has_functions |= !!(flags & EXTENT_HAS_FUNCTIONS);
        mapping->has_filenames |= !!(flags & EXTENT_HAS_FILENAMES);
        mapping->has_line_numbers |= !!(flags & EXTENT_HAS_LINE_NUMBERS);
        mapping->has_inline_frames |= !!(flags & EXTENT_HAS_INLINE_FRAMES);
    }
    return index;
}

static uint32_t read_location(struct decoder *decoder, struct cursor *in)
{
    uint32_t index = read_reference(decoder, TABLE_LOCATIONS, TABLE_MAPPINGS);
    struct profile_mapping *mapping = &decoder->profile->mappings.items[index];
    uint64_t shape = cursor_uleb128(in);
    enum frame_kind kind = shape >> 1 & 7;
    uint64_t address = 0;

    if (!(shape & 1)) {
        uint64_t offset = cursor_uleb128(&decoder->columns[COLUMN_OFFSETS]);
        uint64_t *reach = reach_of(decoder, index);

        if (offset < UINT64_MAX - mapping->start) {
            address = mapping->start + offset;
            *reach = MAX(*reach, offset + 1);
        }
        if (mapping->limit && address)
            widen(mapping, offset + 1); /* its extent may have been lost */
    }
    if (kind == FRAME_INLINED || kind > FRAME_MARKER) {
        cursor_fail(in);
        return decoder->stand_ins[TABLE_LOCATIONS];
    }
    decoder->lines.len = 0;
    for (uint64_t count = shape >> 4; count && !in->failed; count--) {
        struct profile_line line = {.function =
                                        read_reference(decoder, TABLE_LOCATIONS, TABLE_FUNCTIONS)};

        line.line = (uint32_t)cursor_uleb128(in);
        line.column = (uint32_t)cursor_uleb128(in);
        VEC_PUSH(&decoder->lines, line);
    }

    uint32_t location = profile_add_location(decoder->profile, index, address, kind);

    profile_set_lines(decoder->profile, location, decoder->lines.items, decoder->lines.len);
    return location;
}

static uint32_t read_caller(struct decoder *decoder, struct cursor *in)
{
    uint64_t code = cursor_uleb128(&decoder->columns[COLUMN_CALLER_PARENTS]);
    uint64_t parent = (code ? code : decoder->entries[TABLE_CALLERS].len) - 1;
    struct caller caller = {.parent = look_up(decoder, TABLE_CALLERS, TABLE_CALLERS, parent)};

    caller.location = read_reference(decoder, TABLE_CALLERS, TABLE_LOCATIONS);
    caller.depth = decoder->callers.items[caller.parent].depth + 1;
    if (caller.location == NO_LOCATION || caller.depth >= INTERVAL_MAX_FRAMES) {
        cursor_fail(in);
        return decoder->stand_ins[TABLE_CALLERS];
    }
    VEC_PUSH(&decoder->callers, caller);
    return (uint32_t)decoder->callers.len - 1;
}

static uint32_t read_labels(struct decoder *decoder, struct cursor *in)
{
    uint64_t previous = 0;

    decoder->labels.len = 0;
    for (uint64_t count = cursor_uleb128(in); count && !in->failed; count--) {
        struct profile_label label = {.key = read_entry(decoder, TABLE_LABELS, TABLE_STRINGS)};

        label.text = read_entry(decoder, TABLE_LABELS, TABLE_STRINGS);
        if (!label.text) {
            label.unit = read_entry(decoder, TABLE_LABELS, TABLE_STRINGS);
            previous += read_signed(in);
            label.number = (int64_t)previous;
        }
        if (label.key && label.key != decoder->stand_ins[TABLE_STRINGS])
            VEC_PUSH(&decoder->labels, label);
    }
    return profile_add_labels(decoder->profile, decoder->labels.items, decoder->labels.len);
}

static uint32_t (*const entry_readers[TABLE_COUNT])(struct decoder *, struct cursor *) = {
    [TABLE_STRINGS] = read_string,     [TABLE_FUNCTIONS] = read_function,
    [TABLE_MAPPINGS] = read_mapping,   [TABLE_EXTENTS] = read_extent,
    [TABLE_LOCATIONS] = read_location, [TABLE_CALLERS] = read_caller,
    [TABLE_LABELS] = read_labels,
};

static struct error *check_columns(const struct decoder *decoder)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        if (decoder->columns[i].failed)
            return error_new("its column %zu is malformed", i);
    }
    return NULL;
}

static struct error *unpack(struct decoder *decoder, struct span payload)
{
    unsigned long long size = ZSTD_getFrameContentSize(payload.data, payload.len);
    uint64_t lengths[COLUMN_COUNT];

    if (size > INTERVAL_MAX_BYTES)
        return error_new("it is not zstd data of at most %zu MiB", INTERVAL_MAX_BYTES / MIB);
    VEC_RESERVE(&decoder->plain, size);
    if (!decoder->decompressor || ZSTD_decompressDCtx(decoder->decompressor, decoder->plain.items,
                                                      size, payload.data, payload.len) != size)
        return error_new("it cannot be decompressed");

    struct cursor in = cursor_over((struct span){decoder->plain.items, size});

    for (size_t i = 0; i < COLUMN_COUNT; i++)
        lengths[i] = cursor_uleb128(&in);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        decoder->columns[i] = cursor_over(cursor_span(&in, lengths[i]));
    return in.failed ? error_new("its columns are cut short") : NULL;
}

/* `wanted` has a bit for each table. The entries of the others count as lost. */
static struct error *read_tables(struct decoder *decoder, unsigned wanted)
{
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        uint64_t base = cursor_uleb128(&decoder->columns[COLUMN_HEADER]);

        if (base > TABLE_MAX_BASE || base + 1 < decoder->entries[table].len)
            return error_new("it does not follow the interval before it");
        while (decoder->entries[table].len <= base)
            VEC_PUSH(&decoder->entries[table], decoder->stand_ins[table]);
        for (size_t column = 0; column < COLUMN_COUNT; column++)
            decoder->newest[column][table] = base;
    }
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        struct cursor *in = &decoder->columns[table];

        while (wanted >> table & 1 && cursor_left(in))
            VEC_PUSH(&decoder->entries[table], entry_readers[table](decoder, in));
    }
    return check_columns(decoder);
}

static uint32_t stack_of(struct decoder *decoder, const struct stored_sample *sample)
{
    uint32_t key[] = {sample->caller, sample->leaf};
    uint32_t index = intern_add(&decoder->stack_keys, key, sizeof(key));

    if (index == decoder->stacks.len) {
        uint32_t frames[INTERVAL_MAX_FRAMES];
        size_t depth = 0;

        if (sample->leaf != NO_LOCATION)
            frames[depth++] = sample->leaf;
        for (uint32_t at = sample->caller; at; at = decoder->callers.items[at].parent)
            frames[depth++] = decoder->callers.items[at].location;
        VEC_PUSH(&decoder->stacks, profile_add_stack(decoder->profile, frames, depth));
    }
    return decoder->stacks.items[index];
}

static void read_samples(struct decoder *decoder, size_t width, uint64_t period)
{
    struct cursor *values = &decoder->columns[COLUMN_SAMPLE_VALUES];

    decoder->samples.len = decoder->values.len = 0;
    while (cursor_left(values)) {
        uint64_t first = read_signed(values);

        VEC_PUSH(&decoder->values, (int64_t)first);
        for (size_t i = 1; i < width; i++)
            VEC_PUSH(&decoder->values, (int64_t)(read_signed(values) + first * period));
        VEC_PUSH(&decoder->samples, {read_reference(decoder, COLUMN_SAMPLE_CALLERS, TABLE_CALLERS),
                                     read_reference(decoder, COLUMN_SAMPLE_LEAVES, TABLE_LOCATIONS),
                                     read_reference(decoder, COLUMN_SAMPLE_LABELS, TABLE_LABELS)});
    }
}

static struct value_type read_type(struct decoder *decoder, struct cursor *in)
{
    uint32_t type = read_string(decoder, in);

    return (struct value_type){type, read_string(decoder, in)};
}

/* What ends the header of an interval that has levels. */
struct reading {
    int64_t time_ns; /* LEVELS_UNREAD where it has none */
    int64_t heap_period;
};

static struct reading read_reading(struct cursor *in, const struct record *record)
{
    struct reading reading = {0};

    if (cursor_left(in)) {
        reading.time_ns = (int64_t)read_signed(in);
        reading.heap_period = (int64_t)cursor_uleb128(in);
    }
    if (reading.time_ns < LEVELS_UNREAD || reading.heap_period < 0)
        cursor_fail(in);
    reading.time_ns = reading.time_ns ?: profile_value_add(record->time_ns, record->duration_ns);
    return reading;
}

static struct error *read_interval(struct decoder *decoder, const struct record *record)
{
    struct profile *profile = decoder->profile;
    struct cursor *in = &decoder->columns[COLUMN_HEADER];
    struct value_type types[INTERVAL_MAX_SAMPLE_TYPES];
    uint64_t width = cursor_uleb128(in);

    if (!width || width > INTERVAL_MAX_SAMPLE_TYPES)
        return error_new("its sample types are malformed");
    for (size_t i = 0; i < width; i++)
        types[i] = read_type(decoder, in);
    if (profile->sample_types.len &&
        (profile->sample_types.len != width ||
         memcmp(profile->sample_types.items, types, width * sizeof(*types))))
        return error_new("its sample types differ from its segment's");
    profile->default_sample_type = read_string(decoder, in);
    profile->period_type = read_type(decoder, in);

    uint64_t period = cursor_uleb128(in);

    profile->main_mapping = read_entry(decoder, COLUMN_HEADER, TABLE_MAPPINGS);
    for (uint64_t count = cursor_uleb128(in); count && !in->failed; count--)
        VEC_PUSH(&profile->comments, read_string(decoder, in));

    struct reading reading = read_reading(in, record);

    read_samples(decoder, width, period);
    TRY(check_columns(decoder));

    if (!profile->sample_types.len) {
        VEC_APPEND(&profile->sample_types, types, width);
        profile->time_ns = record->time_ns;
        profile->levels_ns = profile_has_levels(profile) ? LEVELS_UNREAD : 0;
    }
    if (reading.time_ns != LEVELS_UNREAD && profile_has_levels(profile)) {
        levels_clear(profile);
        profile->levels_ns = reading.time_ns;
    }
    heap_set_stream_rate(profile, MAX(profile->heap_period, reading.heap_period));
    profile->time_ns = MIN(profile->time_ns, record->time_ns);
    profile->duration_ns = profile_value_add(profile->duration_ns, record->duration_ns);
    profile->period = MAX(profile->period, (int64_t)period);
    for (size_t i = 0; i < decoder->samples.len; i++) {
        const struct stored_sample *stored = &decoder->samples.items[i];
        struct profile_sample sample = {stack_of(decoder, stored), stored->labels};

        if (i % 1024 == 0 && profile_memory_bytes(profile) > MAX_PROFILE_BYTES)
            return error_new("its segment unpacks to more than %zu MiB", MAX_PROFILE_BYTES / MIB);
        profile_add_sample(profile, sample, decoder->values.items + i * width);
    }
    return NULL;
}

struct error *decoder_add(struct decoder *decoder, const struct record *record, bool wanted)
{
    if (profile_memory_bytes(decoder->profile) > MAX_PROFILE_BYTES)
        return error_new("its segment unpacks to more than %zu MiB", MAX_PROFILE_BYTES / MIB);
    TRY(unpack(decoder, record->payload));
    TRY(read_tables(decoder, ~0U));
    return wanted ? read_interval(decoder, record) : NULL;
}

static struct error *read_costs(struct decoder *decoder, const struct record *record,
                                const char *type, bool *has_type, struct label_costs *out)
{
    struct cursor *in = &decoder->columns[COLUMN_HEADER];
    struct cursor *values = &decoder->columns[COLUMN_SAMPLE_VALUES];
    uint64_t width = cursor_uleb128(in);
    uint64_t wanted = width;

    if (!width || width > INTERVAL_MAX_SAMPLE_TYPES)
        return error_new("its sample types are malformed");
    for (uint64_t i = 0; i < width; i++) {
        if (!strcmp(cursor_string(in), type))
            wanted = i;
        cursor_string(in);
    }
    *has_type = wanted < width;
    cursor_string(in); /* the default type */
    read_type(decoder, in);

    uint64_t period = cursor_uleb128(in);

    if (*has_type && type_is_level(type)) {
        cursor_uleb128(in); /* the main mapping */
        for (uint64_t count = cursor_uleb128(in); count && !in->failed; count--)
            cursor_string(in);
        *has_type = read_reading(in, record).time_ns != LEVELS_UNREAD;
    }
    while (*has_type && cursor_left(values)) {
        uint32_t labels = read_reference(decoder, COLUMN_SAMPLE_LABELS, TABLE_LABELS);
        uint64_t first = read_signed(values);
        uint64_t amount = first;

        for (uint64_t i = 1; i < width; i++) {
            uint64_t value = read_signed(values) + first * period;

            if (i == wanted)
                amount = value;
        }
        if (!out->len || out->items[out->len - 1].labels != labels)
            VEC_PUSH(out, {.labels = labels});

        struct label_cost *cost = &out->items[out->len - 1];

        cost->amount = profile_value_add(cost->amount, (int64_t)amount);
    }
    return check_columns(decoder);
}

struct error *decoder_add_costs(struct decoder *decoder, const struct record *record,
                                const char *type, bool *has_type, struct label_costs *out)
{
    out->len = 0;
    if (profile_memory_bytes(decoder->profile) > MAX_PROFILE_BYTES)
        return error_new("its segment unpacks to more than %zu MiB", MAX_PROFILE_BYTES / MIB);
    TRY(unpack(decoder, record->payload));
    TRY(read_tables(decoder, 1U << TABLE_STRINGS | 1U << TABLE_LABELS));
    return read_costs(decoder, record, type, has_type, out);
}

struct error *decoder_add_types(struct decoder *decoder, const struct record *record)
{
    struct cursor *in = &decoder->columns[COLUMN_HEADER];

    TRY(unpack(decoder, record->payload));
    TRY(read_tables(decoder, 0));

    uint64_t width = cursor_uleb128(in);

    if (!width || width > INTERVAL_MAX_SAMPLE_TYPES)
        return error_new("its sample types are malformed");
    while (width--)
        VEC_PUSH(&decoder->profile->sample_types, read_type(decoder, in));
    decoder->profile->default_sample_type = read_string(decoder, in);
    return check_columns(decoder);
}

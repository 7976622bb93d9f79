#include "store/encoder.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "profile/levels.h"
#include "profile/merge.h"

#define ZSTD_LEVEL 3
#define ZSTD_WINDOW_LOG 16 /* with the next, it holds the compressor to some 500 KiB */
#define ZSTD_TABLE_LOG 14
#define OWN_BLOCK_MIN_BYTES 128

/* Entries are numbered from 1 in each table, and 0 is none. */
struct packer {
    struct encoder *encoder;
    const struct profile *profile;
    struct bytes columns[COLUMN_COUNT];
    uint32_t bases[TABLE_COUNT];
    uint32_t newest[COLUMN_COUNT][TABLE_COUNT]; /* the highest that a column has referred to */

    /* From the profile's indexes to entries, or 0 before first use. */
    uint32_t *strings, *functions, *mappings, *locations, *labels;
    struct bytes key;
};

static void put_signed(struct bytes *out, uint64_t value)
{
    bytes_put_varint(out, value << 1 ^ -(value >> 63));
}

static void put_text(struct bytes *out, const struct profile *profile, uint32_t string)
{
    const char *text = profile_string(profile, string);

    VEC_APPEND(out, text, strlen(text) + 1);
}

/* New entries are mostly used in the order of their making, so the next one is written as 0. */
static void put_reference(struct packer *packer, enum column column, enum column table,
                          uint32_t entry)
{
    uint32_t *newest = &packer->newest[column][table];

    bytes_put_varint(&packer->columns[column], entry == *newest + 1 ? 0 : (uint64_t)entry + 1);
    if (entry > *newest)
        *newest = entry;
}

/* Returns whether the entry is new. */
static bool find_entry(struct packer *packer, enum column table, const void *key, size_t len,
                       uint32_t *entry)
{
    struct intern *keys = &packer->encoder->tables[table];
    uint32_t count = intern_count(keys);

    *entry = intern_add(keys, key, len) + 1;
    return *entry > count;
}

static uint32_t string_entry(struct packer *packer, uint32_t index)
{
    uint32_t *entry = &packer->strings[index];

    if (index && !*entry) {
        const char *text = profile_string(packer->profile, index);

        if (find_entry(packer, TABLE_STRINGS, text, strlen(text), entry))
            put_text(&packer->columns[TABLE_STRINGS], packer->profile, index);
    }
    return *entry;
}

static uint32_t function_entry(struct packer *packer, uint32_t index)
{
    uint32_t *entry = &packer->functions[index];

    if (*entry)
        return *entry;

    const struct profile_function *function = profile_function(packer->profile, index);
    uint32_t key[4] = {function->name, function->system_name, function->filename,
                       function->start_line};

    for (size_t i = 0; i < 3; i++)
        key[i] = string_entry(packer, key[i]);
    if (find_entry(packer, TABLE_FUNCTIONS, key, sizeof(key), entry)) {
        bool has_one_name = key[0] == key[1];

        bytes_put_varint(&packer->columns[TABLE_FUNCTIONS], (uint64_t)key[3] << 1 | has_one_name);
        put_reference(packer, TABLE_FUNCTIONS, TABLE_STRINGS, key[0]);
        if (!has_one_name)
            put_reference(packer, TABLE_FUNCTIONS, TABLE_STRINGS, key[1]);
        put_reference(packer, TABLE_FUNCTIONS, TABLE_STRINGS, key[2]);
    }
    return *entry;
}

/* A mapping's size and flags can grow from one interval to the next, as the kernel's do. They are
 * kept apart, so that its locations stay shared. */
static void put_extent(struct packer *packer, uint32_t entry, const struct profile_mapping *mapping)
{
    uint64_t flags = mapping->has_functions * EXTENT_HAS_FUNCTIONS |
                     mapping->has_filenames * EXTENT_HAS_FILENAMES |
                     mapping->has_line_numbers * EXTENT_HAS_LINE_NUMBERS |
                     mapping->has_inline_frames * EXTENT_HAS_INLINE_FRAMES;
    uint64_t key[] = {entry, mapping->limit - mapping->start, flags};
    uint32_t extent;

    if (find_entry(packer, TABLE_EXTENTS, key, sizeof(key), &extent)) {
        put_reference(packer, TABLE_EXTENTS, TABLE_MAPPINGS, entry);
        bytes_put_varint(&packer->columns[TABLE_EXTENTS], key[1]);
        bytes_put_varint(&packer->columns[TABLE_EXTENTS], flags);
    }
}

static uint32_t mapping_entry(struct packer *packer, uint32_t index)
{
    uint32_t *entry = &packer->mappings[index];

    if (!index || *entry)
        return *entry;

    const struct profile_mapping *mapping = &packer->profile->mappings.items[index];
    uint32_t path = string_entry(packer, mapping->path);
    uint32_t build_id = string_entry(packer, mapping->build_id);
    uint64_t key[] = {path, build_id, mapping->file_offset, mapping->limit != 0,
                      profile_mapping_fixed_start(packer->profile, index)};

    if (find_entry(packer, TABLE_MAPPINGS, key, sizeof(key), entry)) {
        put_reference(packer, TABLE_MAPPINGS, TABLE_STRINGS, path);
        put_reference(packer, TABLE_MAPPINGS, TABLE_STRINGS, build_id);
        bytes_put_varint(&packer->columns[TABLE_MAPPINGS], mapping->file_offset);
        bytes_put_varint(&packer->columns[TABLE_MAPPINGS], mapping->start);
    }
    put_extent(packer, *entry, mapping);
    return *entry;
}

static uint32_t location_entry(struct packer *packer, uint32_t index)
{
    uint32_t *entry = &packer->locations[index];

    if (*entry)
        return *entry;

    const struct profile *profile = packer->profile;
    const struct profile_location *location = &profile->locations.items[index];
    uint32_t mapping = mapping_entry(packer, location->mapping);
    uint64_t offset = location->address - profile->mappings.items[location->mapping].start;
    uint64_t shape = (uint64_t)location->line_count << 4 | location->kind << 1 | !location->address;
    struct bytes *key = &packer->key;

    key->len = 0;
    bytes_put_varint(key, mapping);
    bytes_put_varint(key, shape);
    bytes_put_varint(key, location->address ? offset : 0);
    for (uint32_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];

        bytes_put_varint(key, function_entry(packer, line->function));
        bytes_put_varint(key, line->line);
        bytes_put_varint(key, line->column);
    }
    if (!find_entry(packer, TABLE_LOCATIONS, key->items, key->len, entry))
        return *entry;
    put_reference(packer, TABLE_LOCATIONS, TABLE_MAPPINGS, mapping);
    bytes_put_varint(&packer->columns[TABLE_LOCATIONS], shape);
    if (location->address)
        bytes_put_varint(&packer->columns[COLUMN_OFFSETS], offset);
    for (uint32_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];

        put_reference(packer, TABLE_LOCATIONS, TABLE_FUNCTIONS, packer->functions[line->function]);
        bytes_put_varint(&packer->columns[TABLE_LOCATIONS], line->line);
        bytes_put_varint(&packer->columns[TABLE_LOCATIONS], line->column);
    }
    return *entry;
}

/* The callers form a tree. Leaves stay outside it, since they are what varies. */
static uint32_t caller_entry(struct packer *packer, struct profile_stack stack)
{
    uint32_t caller = 0;

    for (size_t i = stack.len; i > 1; i--) {
        uint32_t key[] = {caller, location_entry(packer, stack.locations[i - 1])};

        if (find_entry(packer, TABLE_CALLERS, key, sizeof(key), &caller)) {
            bytes_put_varint(&packer->columns[COLUMN_CALLER_PARENTS],
                             key[0] == caller - 1 ? 0 : key[0] + 1);
            put_reference(packer, TABLE_CALLERS, TABLE_LOCATIONS, key[1]);
        }
    }
    return caller;
}

static uint32_t labels_entry(struct packer *packer, uint32_t index)
{
    uint32_t *entry = &packer->labels[index];

    if (!index || *entry)
        return *entry;

    struct profile_labels set = profile_labels(packer->profile, index);
    struct bytes *key = &packer->key;
    uint64_t previous = 0;

    key->len = 0;
    bytes_put_varint(key, set.len);
    for (const struct profile_label *label = set.items; label < set.items + set.len; label++) {
        bytes_put_varint(key, string_entry(packer, label->key));
        bytes_put_varint(key, string_entry(packer, label->text));
        if (label->text)
            continue;
        bytes_put_varint(key, string_entry(packer, label->unit));
        put_signed(key, (uint64_t)label->number - previous); /* a thread's ID is near its PID */
        previous = (uint64_t)label->number;
    }
    if (find_entry(packer, TABLE_LABELS, key->items, key->len, entry))
        VEC_APPEND(&packer->columns[TABLE_LABELS], key->items, key->len);
    return *entry;
}

static struct error *put_samples(struct packer *packer)
{
    const struct profile *profile = packer->profile;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_sample sample = profile_sample(profile, i);
        struct profile_stack stack = profile_stack(profile, sample.stack);
        const int64_t *values = profile_values(profile, i);
        uint64_t expected = (uint64_t)values[0] * (uint64_t)profile->period;

        if (stack.len > INTERVAL_MAX_FRAMES)
            return error_new("a stack has more than %d frames", INTERVAL_MAX_FRAMES);
        put_reference(packer, COLUMN_SAMPLE_CALLERS, TABLE_CALLERS, caller_entry(packer, stack));
        put_reference(packer, COLUMN_SAMPLE_LABELS, TABLE_LABELS,
                      labels_entry(packer, sample.labels));
        for (size_t type = 0; type < profile->sample_types.len; type++)
            put_signed(&packer->columns[COLUMN_SAMPLE_VALUES],
                       (uint64_t)values[type] - (type ? expected : 0));
    }
    /* In a pass of their own, new leaves get consecutive numbers. */
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_stack stack = profile_stack(profile, profile_sample(profile, i).stack);

        put_reference(packer, COLUMN_SAMPLE_LEAVES, TABLE_LOCATIONS,
                      stack.len ? location_entry(packer, stack.locations[0]) : 0);
    }
    return NULL;
}

/* It shares no text, so that the totals of an interval never depend on another. */
static void put_header(struct packer *packer)
{
    const struct profile *profile = packer->profile;
    struct bytes *out = &packer->columns[COLUMN_HEADER];

    for (size_t table = 0; table < TABLE_COUNT; table++)
        bytes_put_varint(out, packer->bases[table]);
    bytes_put_varint(out, profile->sample_types.len);
    VEC_FOR_EACH(type, &profile->sample_types) {
        put_text(out, profile, type->type);
        put_text(out, profile, type->unit);
    }
    put_text(out, profile, profile->default_sample_type);
    put_text(out, profile, profile->period_type.type);
    put_text(out, profile, profile->period_type.unit);
    bytes_put_varint(out, (uint64_t)profile->period);
    bytes_put_varint(out, packer->mappings[profile->main_mapping]);
    bytes_put_varint(out, profile->comments.len);
    VEC_FOR_EACH(comment, &profile->comments)
        put_text(out, profile, *comment);
    if (profile_has_levels(profile)) {
        put_signed(out, (uint64_t)profile->levels_ns);
        bytes_put_varint(out, (uint64_t)profile->heap_period);
    }
}

static void release_compressor(ZSTD_CCtx **compressor)
{
    ZSTD_freeCCtx(*compressor);
}

static struct error *feed(ZSTD_CCtx *compressor, const struct bytes *plain, ZSTD_EndDirective end,
                          struct bytes *payload)
{
    ZSTD_inBuffer in = {plain->items, plain->len, 0};
    size_t pending;

    do {
        VEC_RESERVE(payload, 4 * KIB);

        ZSTD_outBuffer out = {payload->items, payload->capacity, payload->len};

        pending = ZSTD_compressStream2(compressor, &out, &in, end);
        if (ZSTD_isError(pending))
            return error_new("cannot compress: %s", ZSTD_getErrorName(pending));
        payload->len = out.pos;
    } while (in.pos < in.size || (pending && end != ZSTD_e_continue));
    return NULL;
}

/* A column that ends a zstd block gets entropy tables of its own. */
static struct error *compress_columns(const struct packer *packer, struct bytes *payload)
{
    AUTO(release_compressor) ZSTD_CCtx *compressor = ZSTD_createCCtx();
    AUTO_BYTES struct bytes lengths = {0};
    size_t total = 0;

    if (!compressor)
        return error_new("cannot compress: out of memory");
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        bytes_put_varint(&lengths, packer->columns[i].len);
        total += packer->columns[i].len;
    }
    if (lengths.len + total > INTERVAL_MAX_BYTES)
        return error_new("the interval takes more than %zu MiB", INTERVAL_MAX_BYTES / MIB);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_compressionLevel, ZSTD_LEVEL);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_windowLog, ZSTD_WINDOW_LOG);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_hashLog, ZSTD_TABLE_LOG);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_chainLog, ZSTD_TABLE_LOG);
    ZSTD_CCtx_setPledgedSrcSize(compressor, lengths.len + total);
    payload->len = 0;
    TRY(feed(compressor, &lengths, ZSTD_e_continue, payload));
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        bool is_large = packer->columns[i].len >= OWN_BLOCK_MIN_BYTES;

        TRY(feed(compressor, &packer->columns[i], is_large ? ZSTD_e_flush : ZSTD_e_continue,
                 payload));
    }
    return feed(compressor, &(struct bytes){0}, ZSTD_e_end, payload);
}

static void packer_free(struct packer *packer)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        VEC_FREE(&packer->columns[i]);
    VEC_FREE(&packer->key);
    free(packer->strings);
    free(packer->functions);
    free(packer->mappings);
    free(packer->locations);
    free(packer->labels);
}

struct error *encoder_pack(struct encoder *encoder, const struct profile *profile,
                           struct bytes *payload)
{
    AUTO(packer_free) struct packer packer = {.encoder = encoder, .profile = profile};

    if (!profile->sample_types.len || profile->sample_types.len > INTERVAL_MAX_SAMPLE_TYPES)
        return error_new("an interval needs 1 to %d sample types", INTERVAL_MAX_SAMPLE_TYPES);
    packer.strings = xcalloc(profile_string_count(profile), sizeof(uint32_t));
    packer.functions = xcalloc(profile_function_count(profile), sizeof(uint32_t));
    packer.mappings = xcalloc(profile->mappings.len, sizeof(uint32_t));
    packer.locations = xcalloc(profile->locations.len, sizeof(uint32_t));
    packer.labels = xcalloc(intern_count(&profile->label_sets), sizeof(uint32_t));
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        packer.bases[table] = intern_count(&encoder->tables[table]);
        for (size_t column = 0; column < COLUMN_COUNT; column++)
            packer.newest[column][table] = packer.bases[table];
    }
    TRY(put_samples(&packer));
    put_header(&packer);
    return compress_columns(&packer, payload);
}

size_t encoder_memory_bytes(const struct encoder *encoder)
{
    size_t bytes = 0;

    for (size_t table = 0; table < TABLE_COUNT; table++)
        bytes += intern_memory_bytes(&encoder->tables[table]);
    return bytes;
}

void encoder_free(struct encoder *encoder)
{
    for (size_t table = 0; table < TABLE_COUNT; table++)
        intern_free(&encoder->tables[table]);
}

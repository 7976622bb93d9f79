#include "agent/push/push_piece.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "agent/push/push_labels.h"
#include "base/clock.h"
#include "base/cursor.h"
#include "format/formats.h"
#include "format/otlp/otlp.h"
#include "format/pprof/pprof_reader.h"
#include "io/unpack.h"
#include "profile/values.h"

#define MAX_SPREAD_NS ((int64_t)NS_PER_SECOND)

struct cutter {
    const struct profile *from;
    enum push_protocol protocol;
    int64_t spread_ns;
    size_t parts_sent;
    struct pairs *labels; /* by label set; empty for one that no sample has */
    struct push_pieces *out;
};

struct member {
    const char *series; /* equal in samples that may share a request */
    uint32_t sample;
};

/* Each array is by index in `from`, and holds an index in `to` plus one. */
struct copier {
    const struct profile *from;
    struct profile *to;
    uint32_t *mappings;
    uint32_t *locations;
    uint32_t truncated;
};

static uint32_t copy_string(struct copier *copier, uint32_t string)
{
    return profile_add_string(copier->to, profile_string(copier->from, string));
}

/* Pyroscope refuses a '-' in a sample type, and splits the names of profile types at ':'. */
static uint32_t copy_type_name(struct copier *copier, uint32_t string)
{
    AUTO_FREE char *name = xstrdup(profile_string(copier->from, string));

    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at))
            *at = '_';
    }
    return profile_add_string(copier->to, name);
}

static struct value_type copy_type(struct copier *copier, struct value_type type)
{
    return (struct value_type){copy_type_name(copier, type.type), copy_string(copier, type.unit)};
}

static uint32_t copy_mapping(struct copier *copier, uint32_t index)
{
    if (!index)
        return 0;
    if (!copier->mappings[index]) {
        struct profile_mapping mapping = copier->from->mappings.items[index];

        mapping.path = copy_string(copier, mapping.path);
        mapping.build_id = copy_string(copier, mapping.build_id);
        copier->mappings[index] = profile_add_mapping(copier->to, &mapping) + 1;
    }
    return copier->mappings[index] - 1;
}

static uint32_t copy_location(struct copier *copier, uint32_t index)
{
    if (copier->locations[index])
        return copier->locations[index] - 1;

    const struct profile_location *location = &copier->from->locations.items[index];
    uint32_t copy = profile_add_location(copier->to, copy_mapping(copier, location->mapping),
                                         location->address, location->kind);
    AUTO_FREE struct profile_line *lines = xcalloc(location->line_count, sizeof(*lines));

    for (uint32_t i = 0; i < location->line_count; i++) {
        lines[i] = copier->from->lines.items[location->first_line + i];

        struct profile_function function = *profile_function(copier->from, lines[i].function);

        function.name = copy_string(copier, function.name);
        function.system_name = copy_string(copier, function.system_name);
        function.filename = copy_string(copier, function.filename);
        lines[i].function = profile_add_function(copier->to, &function);
    }
    profile_set_lines(copier->to, copy, lines, location->line_count);
    copier->locations[index] = copy + 1;
    return copy;
}

static uint32_t truncated_location(struct copier *copier)
{
    if (!copier->truncated) {
        copier->truncated = profile_add_location(copier->to, 0, 0, FRAME_MARKER) + 1;
        profile_set_name(copier->to, copier->truncated - 1, FRAME_NAME_TRUNCATED);
    }
    return copier->truncated - 1;
}

/* Pyroscope would cut the leaf end off a long stack, and charge its time to the wrong function. */
static uint32_t copy_stack(struct copier *copier, struct profile_stack stack)
{
    uint32_t locations[PUSH_MAX_FRAMES] = {0};
    size_t len = stack.len > PUSH_MAX_FRAMES ? PUSH_MAX_FRAMES - 1 : stack.len;

    for (size_t i = 0; i < len; i++)
        locations[i] = copy_location(copier, stack.locations[i]);
    if (len < stack.len)
        locations[len++] = truncated_location(copier);
    return profile_add_stack(copier->to, locations, len);
}

static uint32_t add_labels(struct profile *profile, const struct pairs *pairs)
{
    AUTO_VEC VEC(struct profile_label) labels = {0};

    VEC_FOR_EACH(pair, pairs)
        VEC_PUSH(&labels, {.key = profile_add_string(profile, pair->key),
                           .text = profile_add_string(profile, pair->value)});
    return profile_add_labels(profile, labels.items, labels.len);
}

static struct profile *copy_samples(const struct cutter *cutter, const struct member *members,
                                    size_t count)
{
    const struct profile *from = cutter->from;
    AUTO_FREE uint32_t *mappings = xcalloc(from->mappings.len, sizeof(uint32_t));
    AUTO_FREE uint32_t *locations = xcalloc(from->locations.len, sizeof(uint32_t));
    AUTO_FREE uint32_t *label_sets = xcalloc(intern_count(&from->label_sets), sizeof(uint32_t));
    struct profile *to = profile_new();
    struct copier copier = {from, to, mappings, locations, 0};

    VEC_FOR_EACH(type, &from->sample_types)
        VEC_PUSH(&to->sample_types, copy_type(&copier, *type));
    to->default_sample_type = copy_type_name(&copier, from->default_sample_type);
    to->period_type = copy_type(&copier, from->period_type);
    to->period = from->period;
    to->time_ns = from->time_ns;
    to->duration_ns = from->duration_ns;
    for (size_t i = 0; i < count; i++) {
        struct profile_sample sample = profile_sample(from, members[i].sample);

        if (!label_sets[sample.labels])
            label_sets[sample.labels] = add_labels(to, &cutter->labels[sample.labels]) + 1;
        sample.labels = label_sets[sample.labels] - 1;
        sample.stack = copy_stack(&copier, profile_stack(from, sample.stack));

        uint32_t index = profile_add_sample(to, sample, profile_values(from, members[i].sample));

        profile_add_taken(to, index, profile_taken(from, members[i].sample));
    }
    return to;
}

/* A gzip stream ends with it. */
static size_t plain_bytes(const struct bytes *packed)
{
    struct cursor cursor = cursor_over(bytes_span(packed));

    cursor_seek(&cursor, packed->len - sizeof(uint32_t));
    return cursor_u32(&cursor);
}

/* Of profiles with the same labels and the same millisecond, Pyroscope's first storage shows only
 * one. So each piece of a series starts a little later than the one before. */
struct delay {
    int64_t from_ns;
    int64_t to_ns;
};

/* Makes no piece of several samples that are too large together. */
static struct error *try_piece(const struct cutter *cutter, const struct member *members,
                               size_t count, struct delay delay, bool *fits)
{
    AUTO_PROFILE struct profile *profile = copy_samples(cutter, members, count);
    AUTO_BYTES struct bytes packed = {0};
    uint32_t labels = profile_sample(cutter->from, members->sample).labels;

    profile->time_ns += delay.from_ns;
    profile->duration_ns -= delay.from_ns;
    TRY(format_write_bytes(format_by_name("pprof"), profile, NULL, &packed));
    *fits = count == 1 || plain_bytes(&packed) <= PUSH_MAX_PLAIN_BYTES;
    if (!*fits)
        return NULL;

    struct push_piece *piece = xcalloc(1, sizeof(*piece) + packed.len);

    piece->protocol = cutter->protocol;
    piece->service = xstrdup(pairs_get(&cutter->labels[labels], PUSH_SERVICE_LABEL));
    piece->measure = xstrdup(profile_string(profile, profile->default_sample_type));
    piece->spread_ns = delay.to_ns - delay.from_ns;
    piece->plain_bytes = plain_bytes(&packed);
    piece->part_count = cutter->protocol == PUSH_OTLP ? otlp_part_count(profile) : 1;
    piece->parts_sent = cutter->parts_sent;
    piece->samples = profile_samples_taken(profile);
    piece->taken_count = profile->taken.len;
    piece->taken = TAKE(profile->taken.items);
    piece->len = packed.len;
    memcpy(piece->pprof, packed.items, packed.len);
    TAILQ_INSERT_TAIL(cutter->out, piece, link);
    return NULL;
}

static struct error *cut_series(const struct cutter *cutter, const struct member *members,
                                size_t count, size_t max_stacks)
{
    for (size_t done = 0; done < count;) {
        size_t taken = MIN(count - done, max_stacks);
        struct delay delay = {cutter->spread_ns * (int64_t)done / (int64_t)count,
                              cutter->spread_ns * (int64_t)(done + taken) / (int64_t)count};
        bool fits = false;

        TRY(try_piece(cutter, members + done, taken, delay, &fits));
        if (fits)
            done += taken;
        else
            max_stacks = (taken + 1) / 2;
    }
    return NULL;
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = strcmp(a->series, b->series);

    return order ? order : COMPARE(a->sample, b->sample);
}

static struct error *cut(struct cutter cutter, size_t max_stacks)
{
    const struct profile *profile = cutter.from;
    uint32_t count = profile_sample_count(profile), set_count = intern_count(&profile->label_sets);
    AUTO_FREE struct pairs *labels = cutter.labels = xcalloc(set_count, sizeof(*labels));
    AUTO_FREE char **series = (char **)xcalloc(set_count, sizeof(*series));
    AUTO_FREE struct member *members = xcalloc(count, sizeof(*members));
    struct error *failure = NULL;

    for (uint32_t i = 0; i < count; i++) {
        uint32_t set = profile_sample(profile, i).labels;

        if (!series[set]) {
            push_labels_choose(profile, set, cutter.protocol, &labels[set]);
            series[set] = push_labels_series(&labels[set], cutter.protocol);
        }
        members[i] = (struct member){series[set], i};
    }
    qsort(members, count, sizeof(*members), compare_members);
    for (uint32_t start = 0, end = 0; start < count && !failure; start = end) {
        while (end < count && !strcmp(members[end].series, members[start].series))
            end++;
        failure = cut_series(&cutter, members + start, end - start, max_stacks);
    }
    for (uint32_t set = 0; set < set_count; set++) {
        pairs_free(&labels[set]);
        free(series[set]);
    }
    return failure;
}

struct error *push_pieces_cut(const struct profile *profile, enum push_protocol protocol,
                              struct push_pieces *out)
{
    return cut(
        (struct cutter){profile, protocol, MIN(profile->duration_ns, MAX_SPREAD_NS), .out = out},
        PUSH_MAX_STACKS);
}

struct error *push_piece_read(const struct push_piece *piece, struct profile *profile)
{
    AUTO_BYTES struct bytes plain = {0};

    VEC_APPEND(&plain, piece->pprof, piece->len);
    TRY(unpack_in_place(&plain));
    return pprof_read(bytes_span(&plain), profile);
}

struct error *push_piece_halve(const struct push_piece *piece, struct push_pieces *out)
{
    AUTO_PROFILE struct profile *profile = profile_new();

    TRY(push_piece_read(piece, profile));
    if (profile_sample_count(profile) < 2)
        return error_new("a single stack is too large");
    for (uint32_t i = 0; i < piece->taken_count && i < profile_sample_count(profile); i++)
        profile_add_taken(profile, i, piece->taken[i]);
    return cut(
        (struct cutter){profile, piece->protocol, piece->spread_ns, piece->parts_sent, .out = out},
        (profile_sample_count(profile) + 1) / 2);
}

size_t push_piece_memory_bytes(const struct push_piece *piece)
{
    return sizeof(*piece) + piece->len + piece->taken_count * sizeof(*piece->taken) +
           strlen(piece->service) + strlen(piece->measure) + 2;
}

void push_piece_free(struct push_piece *piece)
{
    free(piece->service);
    free(piece->measure);
    free(piece->taken);
    free(piece);
}

void push_pieces_free(struct push_pieces *pieces)
{
    for (struct push_piece *piece = TAILQ_FIRST(pieces), *next; piece; piece = next) {
        next = TAILQ_NEXT(piece, link);
        push_piece_free(piece);
    }
    TAILQ_INIT(pieces);
}

/* Fields may come in any order, so the message is walked once for each level of reference: strings,
 * what refers to strings, locations, samples. A walk steps over the others' entries by length. */
#include "format/pprof/pprof_reader.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "base/u64_list.h"
#include "format/pprof/id_table.h"
#include "format/pprof/pprof.h"
#include "format/pprof/pprof_fields.h"
#include "format/protobuf_checked.h"
#include "profile.pb-c.h"
#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/timeline.h"

#define MAX_UNPACKED_BYTES (64 * KIB) /* unknown fields take many times their size */

struct reader {
    struct profile *profile;
    VEC(uint32_t) strings;
    struct id_table mappings, functions, locations;
    struct id_table rangeless; /* by the index of the mapping that it is a copy of */

    /* Working memory for the entry that is being read. */
    struct bytes text;
    struct u64_list ids, values;
    VEC(uint32_t) stack;
    VEC(struct profile_line) lines;
    size_t most_lines; /* that any one location has */
    VEC(struct profile_label) labels;
    ProtobufCMessage *unpacked;
};

/* Sets `reader->unpacked`. */
static struct error *unpack(struct reader *reader, const struct protobuf_field *field,
                            const ProtobufCMessageDescriptor *type)
{
    TRY(protobuf_expect(field, PROTOBUF_BYTES));
    if (field->bytes.len > MAX_UNPACKED_BYTES)
        return error_new("larger than the limit of %zu KiB", MAX_UNPACKED_BYTES / KIB);
    protobuf_c_message_free_unpacked(reader->unpacked, NULL);
    reader->unpacked = protobuf_c_message_unpack(type, NULL, field->bytes.len, field->bytes.data);
    return reader->unpacked ? NULL : error_new("a field in it is malformed");
}

static struct error *find_string(const struct reader *reader, uint64_t index, uint32_t *out)
{
    if (index >= reader->strings.len)
        return error_new("string %" PRId64 " does not exist", (int64_t)index);
    *out = reader->strings.items[index];
    return NULL;
}

/* Some writers use -1 for none. */
static uint32_t line_number(uint64_t value)
{
    return value > UINT32_MAX ? 0 : (uint32_t)value;
}

static struct error *read_string(struct reader *reader, const struct protobuf_field *field)
{
    struct span text = field->bytes;

    TRY(protobuf_expect(field, PROTOBUF_BYTES));
    if (!reader->strings.len && text.len)
        return error_new("the first one must be empty");
    reader->text.len = 0;
    VEC_APPEND(&reader->text, text.data, text.len);
    VEC_PUSH(&reader->text, 0);

    const char *copy = (const char *)reader->text.items;
    AUTO_FREE char *without_nul = strlen(copy) < text.len ? text_to_utf8(copy, text.len) : NULL;

    VEC_PUSH(&reader->strings,
             profile_add_string(reader->profile, without_nul ? without_nul : copy));
    return NULL;
}

static struct error *read_value_type(struct reader *reader, const struct protobuf_field *field)
{
    struct profile *profile = reader->profile;
    struct value_type type = {0};

    TRY(unpack(reader, field, &perftools__profiles__value_type__descriptor));

    const Perftools__Profiles__ValueType *in = (const void *)reader->unpacked;

    TRY(find_string(reader, (uint64_t)in->type, &type.type));
    TRY(find_string(reader, (uint64_t)in->unit, &type.unit));
    if (field->number == PROFILE_PERIOD_TYPE)
        profile->period_type = type;
    else if (profile->sample_types.len < PPROF_MAX_SAMPLE_TYPES)
        VEC_PUSH(&profile->sample_types, type);
    else
        return error_new("more than the limit of %d sample types", PPROF_MAX_SAMPLE_TYPES);
    return NULL;
}

static struct error *read_comments(struct reader *reader, const struct protobuf_field *field)
{
    reader->ids.len = 0;
    TRY(protobuf_read_list(field, &reader->ids, PPROF_MAX_COMMENTS, "comments"));
    if (reader->profile->comments.len + reader->ids.len > PPROF_MAX_COMMENTS)
        return error_new("more than the limit of %d comments", PPROF_MAX_COMMENTS);
    VEC_FOR_EACH(index, &reader->ids) {
        uint32_t comment = 0;

        TRY(find_string(reader, *index, &comment));
        if (!levels_take_comment(reader->profile, profile_string(reader->profile, comment)))
            VEC_PUSH(&reader->profile->comments, comment);
    }
    return NULL;
}

static struct error *read_setting(struct reader *reader, const struct protobuf_field *field)
{
    struct profile *profile = reader->profile;

    TRY(protobuf_expect(field, PROTOBUF_VARINT));
    switch (field->number) {
    case PROFILE_TIME:
        if (profile->time_ns)
            return error_new("it comes twice, so this is several profiles joined end to end");
        profile->time_ns = (int64_t)field->value;
        return NULL;
    case PROFILE_DURATION:
        profile->duration_ns = (int64_t)field->value;
        return NULL;
    case PROFILE_PERIOD:
        profile->period = (int64_t)field->value;
        return NULL;
    case PROFILE_DROP_FRAMES:
        return find_string(reader, field->value, &profile->drop_frames);
    case PROFILE_KEEP_FRAMES:
        return find_string(reader, field->value, &profile->keep_frames);
    case PROFILE_DOC_URL:
        return find_string(reader, field->value, &profile->doc_url);
    default:
        return find_string(reader, field->value, &profile->default_sample_type);
    }
}

static struct error *read_mapping(struct reader *reader, const struct protobuf_field *field)
{
    TRY(unpack(reader, field, &perftools__profiles__mapping__descriptor));

    const Perftools__Profiles__Mapping *in = (const void *)reader->unpacked;
    bool has_range = in->memory_start <= in->memory_limit;
    struct profile_mapping mapping = {
        .start = has_range ? in->memory_start : 0,
        .limit = has_range ? in->memory_limit : 0,
        .file_offset = in->file_offset,
        .has_functions = in->has_functions,
        .has_filenames = in->has_filenames,
        .has_line_numbers = in->has_line_numbers,
        .has_inline_frames = in->has_inline_frames,
    };

    TRY(find_string(reader, (uint64_t)in->filename, &mapping.path));
    TRY(find_string(reader, (uint64_t)in->build_id, &mapping.build_id));

    uint32_t index = profile_add_mapping(reader->profile, &mapping);

    if (!reader->profile->main_mapping)
        reader->profile->main_mapping = index;
    return id_define(&reader->mappings, in->id, index);
}

static struct error *read_function(struct reader *reader, const struct protobuf_field *field)
{
    uint64_t numbers[FUNCTION_END] = {0};
    struct profile_function function = {0};

    TRY(protobuf_read_numbers(field, numbers, FUNCTION_END));
    TRY(find_string(reader, numbers[FUNCTION_NAME], &function.name));
    TRY(find_string(reader, numbers[FUNCTION_SYSTEM_NAME], &function.system_name));
    TRY(find_string(reader, numbers[FUNCTION_FILENAME], &function.filename));
    function.start_line = line_number(numbers[FUNCTION_START_LINE]);
    if (!function.name)
        function.name = function.system_name;
    if (function.name == function.system_name &&
        profile_string(reader->profile, function.name)[0] == '_')
        reader->profile->leaves_demangling = true;
    return id_define(&reader->functions, numbers[FUNCTION_ID],
                     profile_add_function(reader->profile, &function));
}

static uint32_t find_discriminator(struct span line)
{
    struct cursor cursor = cursor_over(line);
    struct protobuf_field field;

    while (protobuf_next(&cursor, &field)) {
        if (field.number == LINE_DISCRIMINATOR)
            return (uint32_t)field.value;
    }
    return 0;
}

static struct error *read_line(struct reader *reader, const struct protobuf_field *field)
{
    uint64_t numbers[LINE_END] = {0};
    uint32_t function;

    TRY(protobuf_read_numbers(field, numbers, LINE_END));
    if (!id_find(&reader->functions, numbers[LINE_FUNCTION], &function))
        return error_new("function %" PRIu64 " does not exist", numbers[LINE_FUNCTION]);
    if (reader->lines.len == PPROF_MAX_FRAMES)
        return error_new("more than the limit of %d lines", PPROF_MAX_FRAMES);
    reader->most_lines = MAX(reader->most_lines, reader->lines.len + 1);
    VEC_PUSH(&reader->lines, {function, line_number(numbers[LINE_NUMBER]),
                              line_number(numbers[LINE_COLUMN]), find_discriminator(field->bytes)});
    return NULL;
}

/* As in pprof, an id that names nothing means no mapping. */
static uint32_t mapping_for(struct reader *reader, uint64_t id, uint64_t address)
{
    uint32_t index, copy_index;

    if (!id_find(&reader->mappings, id, &index))
        return 0;

    struct profile_mapping copy = reader->profile->mappings.items[index];

    if (!address || !copy.limit || (copy.start <= address && address < copy.limit))
        return index;
    if (!id_find(&reader->rangeless, index, &copy_index)) {
        copy.start = copy.limit = 0;
        copy_index = profile_add_mapping(reader->profile, &copy);
        id_put(&reader->rangeless, index, copy_index);
    }
    return copy_index;
}

static enum frame_kind kind_of(const struct reader *reader, uint32_t mapping, uint64_t address)
{
    const struct profile *profile = reader->profile;
    const char *path = profile_string(profile, profile->mappings.items[mapping].path);
    enum frame_kind kind = frames_kind_at(path, address);

    if (kind != FRAME_NATIVE || reader->lines.len != 1)
        return kind;

    const char *name =
        profile_string(profile, profile_function(profile, reader->lines.items[0].function)->name);

    if (!strcmp(name, FRAME_NAME_TRUNCATED) || !strcmp(name, FRAME_NAME_LOST))
        return FRAME_MARKER;
    return FRAME_NATIVE;
}

static struct error *read_location(struct reader *reader, const struct protobuf_field *message)
{
    struct cursor cursor = cursor_over(message->bytes);
    uint64_t numbers[LOCATION_LINE] = {0};
    struct protobuf_field field;

    TRY(protobuf_read_numbers(message, numbers, LOCATION_LINE));
    reader->lines.len = 0;
    while (protobuf_next(&cursor, &field)) {
        if (field.number == LOCATION_LINE)
            TRY(read_line(reader, &field));
    }

    uint64_t address = numbers[LOCATION_ADDRESS];
    uint32_t mapping = mapping_for(reader, numbers[LOCATION_MAPPING], address);
    uint32_t index =
        profile_add_location(reader->profile, mapping, address, kind_of(reader, mapping, address));

    profile_set_lines(reader->profile, index, reader->lines.items, reader->lines.len);
    return id_define(&reader->locations, numbers[LOCATION_ID], index);
}

static struct error *read_label(struct reader *reader, const struct protobuf_field *field)
{
    uint64_t numbers[LABEL_END] = {0};
    struct profile_label label = {0};

    TRY(protobuf_read_numbers(field, numbers, LABEL_END));
    TRY(find_string(reader, numbers[LABEL_KEY], &label.key));
    TRY(find_string(reader, numbers[LABEL_TEXT], &label.text));
    if (!label.text) {
        label.number = (int64_t)numbers[LABEL_NUMBER];
        TRY(find_string(reader, numbers[LABEL_UNIT], &label.unit));
    }
    if (!label.key || (!label.text && !label.number && !label.unit))
        return NULL;
    /* Our writer gives a 0 its key as a unit, since readers drop a 0 that has none. */
    if (!label.number && label.unit == label.key)
        label.unit = 0;
    if (reader->labels.len == PPROF_MAX_LABELS)
        return error_new("more than the limit of %d labels", PPROF_MAX_LABELS);
    VEC_PUSH(&reader->labels, label);
    return NULL;
}

static struct error *add_moments(struct profile *profile, uint32_t sample, struct span moments)
{
    struct cursor cursor = cursor_over(moments);

    for (uint64_t time_ns = 0; cursor_left(&cursor);) {
        time_ns += protobuf_varint(&cursor);
        if (time_ns > INT64_MAX)
            return error_new("a time in it is out of range");
        if (profile->moments.len == PPROF_MAX_MOMENTS)
            return error_new("more than the limit of %d timed samples", PPROF_MAX_MOMENTS);
        VEC_PUSH(&profile->moments, {time_ns, sample, (uint32_t)protobuf_varint(&cursor)});
    }
    return protobuf_check_end(&cursor);
}

/* Most of a file's bytes pass through here. */
static struct error *read_stack(struct reader *reader, const struct protobuf_field *field)
{
    struct cursor cursor = cursor_over(field->bytes);
    bool is_single = field->wire == PROTOBUF_VARINT;
    size_t len = reader->stack.len;

    if (!is_single)
        TRY(protobuf_expect(field, PROTOBUF_BYTES));
    VEC_RESERVE(&reader->stack, MIN(field->bytes.len, PPROF_MAX_FRAMES) + 1);
    for (uint32_t *stack = reader->stack.items; is_single || cursor_left(&cursor); len++) {
        uint64_t id = is_single ? field->value : protobuf_varint(&cursor);

        if (len == PPROF_MAX_FRAMES)
            return error_new("more than the limit of %d frames", PPROF_MAX_FRAMES);
        if (!id_find(&reader->locations, id, &stack[len])) {
            TRY(protobuf_check_end(&cursor));
            return error_new("location %" PRIu64 " does not exist", id);
        }
        is_single = false;
    }
    reader->stack.len = len;
    return NULL;
}

/* A few bytes can name a location of many lines many times, and readers spell all of that out. */
static struct error *check_inlined_depth(const struct reader *reader)
{
    size_t frames = 0;

    if (reader->stack.len * reader->most_lines <= PPROF_MAX_FRAMES)
        return NULL;
    VEC_FOR_EACH(location, &reader->stack)
        frames += MAX(reader->profile->locations.items[*location].line_count, 1);
    if (frames > PPROF_MAX_FRAMES)
        return error_new("more than the limit of %d frames, with inlined ones", PPROF_MAX_FRAMES);
    return NULL;
}

static struct error *add_sample(struct reader *reader, struct span moments)
{
    struct profile *profile = reader->profile;
    struct profile_sample sample = {0};

    TRY(check_inlined_depth(reader));

    if (!profile->sample_types.len)
        return error_new("the profile has no sample types");
    if (reader->values.len != profile->sample_types.len)
        return error_new("its count of values is %zu, but that of sample types is %zu",
                         reader->values.len, profile->sample_types.len);
    sample.stack = profile_add_stack(profile, reader->stack.items, reader->stack.len);
    if (reader->labels.len)
        sample.labels = profile_add_labels(profile, reader->labels.items, reader->labels.len);
    return add_moments(profile,
                       profile_add_sample(profile, sample, (const int64_t *)reader->values.items),
                       moments);
}

static struct error *read_sample(struct reader *reader, const struct protobuf_field *message)
{
    struct cursor cursor = cursor_over(message->bytes);
    struct protobuf_field field;
    struct span moments = {0};

    TRY(protobuf_expect(message, PROTOBUF_BYTES));
    reader->stack.len = reader->values.len = reader->labels.len = 0;
    while (protobuf_next(&cursor, &field)) {
        if (field.number == SAMPLE_LOCATION)
            TRY(read_stack(reader, &field));
        else if (field.number == SAMPLE_VALUE)
            TRY(protobuf_read_list(&field, &reader->values, PPROF_MAX_SAMPLE_TYPES, "values"));
        else if (field.number == SAMPLE_LABEL)
            TRY(read_label(reader, &field));
        else if (field.number == PPROF_SAMPLE_MOMENTS)
            moments = field.bytes;
    }
    TRY(protobuf_check_end(&cursor));
    return add_sample(reader, moments);
}

enum walk {
    WALK_STRINGS,
    WALK_TABLES,
    WALK_LOCATIONS,
    WALK_SAMPLES,
};

static const struct {
    const char *name;
    enum walk walk;
    struct error *(*read)(struct reader *reader, const struct protobuf_field *field);
} profile_fields[PROFILE_END] = {
    [PROFILE_STRING] = {"string", WALK_STRINGS, read_string},
    [PROFILE_SAMPLE_TYPE] = {"sample type", WALK_TABLES, read_value_type},
    [PROFILE_PERIOD_TYPE] = {"period type", WALK_TABLES, read_value_type},
    [PROFILE_MAPPING] = {"mapping", WALK_TABLES, read_mapping},
    [PROFILE_FUNCTION] = {"function", WALK_TABLES, read_function},
    [PROFILE_COMMENT] = {"comment", WALK_TABLES, read_comments},
    [PROFILE_DROP_FRAMES] = {"drop_frames", WALK_TABLES, read_setting},
    [PROFILE_KEEP_FRAMES] = {"keep_frames", WALK_TABLES, read_setting},
    [PROFILE_TIME] = {"start time", WALK_TABLES, read_setting},
    [PROFILE_DURATION] = {"duration", WALK_TABLES, read_setting},
    [PROFILE_PERIOD] = {"period", WALK_TABLES, read_setting},
    [PROFILE_DEFAULT_TYPE] = {"default sample type", WALK_TABLES, read_setting},
    [PROFILE_DOC_URL] = {"doc_url", WALK_TABLES, read_setting},
    [PROFILE_LOCATION] = {"location", WALK_LOCATIONS, read_location},
    [PROFILE_SAMPLE] = {"sample", WALK_SAMPLES, read_sample},
};

static struct error *walk_fields(struct reader *reader, struct span content, enum walk walk)
{
    struct cursor cursor = cursor_over(content);
    struct protobuf_field field;
    size_t start = 0;

    for (; protobuf_next(&cursor, &field); start = cursor.position) {
        if (field.number < PROFILE_END && profile_fields[field.number].walk == walk)
            TRY_CONTEXT(profile_fields[field.number].read(reader, &field), "the %s at byte %zu",
                        profile_fields[field.number].name, start);
    }
    if (cursor.failed)
        return error_new("the field at byte %zu of %zu is cut short or malformed", start,
                         content.len);
    return NULL;
}

static void reader_free(struct reader *reader)
{
    id_table_free(&reader->mappings);
    id_table_free(&reader->functions);
    id_table_free(&reader->locations);
    id_table_free(&reader->rangeless);
    VEC_FREE(&reader->strings);
    VEC_FREE(&reader->text);
    VEC_FREE(&reader->ids);
    VEC_FREE(&reader->values);
    VEC_FREE(&reader->stack);
    VEC_FREE(&reader->lines);
    VEC_FREE(&reader->labels);
    protobuf_c_message_free_unpacked(reader->unpacked, NULL);
}

struct error *pprof_read(struct span content, struct profile *profile)
{
    AUTO(reader_free) struct reader reader = {.profile = profile};

    TRY(walk_fields(&reader, content, WALK_STRINGS));
    if (!reader.strings.len)
        return error_new(
            "it ends at byte %zu with no string table, so it is cut short or not pprof",
            content.len);
    TRY(walk_fields(&reader, content, WALK_TABLES));
    TRY(walk_fields(&reader, content, WALK_LOCATIONS));
    TRY(walk_fields(&reader, content, WALK_SAMPLES));
    timeline_sort(profile);
    if (!profile->sample_types.len)
        profile_add_sample_type(profile, "samples", "count");
    return NULL;
}

/* Protobuf has no magic number, and text can pass for fields. But text has no bytes below a tab. */
bool pprof_recognizes(struct span content)
{
    struct cursor cursor = cursor_over(content);
    struct protobuf_field first;

    if (!protobuf_next(&cursor, &first) &&
        (!content.len || !first.number || first.number >= PROFILE_END ||
         first.wire != PROTOBUF_BYTES))
        return false;
    for (size_t i = 0; i < content.len && i < 64 * KIB; i++) {
        if (content.data[i] < '\t')
            return true;
    }
    return false;
}

/* Each table of the dictionary interns its entries' encoded bytes as they are first referred to.
 * So no entry is repeated or unused, and entry 0 is the empty one, as the protocol asks. */
#include "format/otlp/otlp.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "format/protobuf_writer.h"
#include "profile/frames.h"
#include "profile/values.h"

#define ALL_PARTS SIZE_MAX
#define HOST_NAME "host.name"

/* Field numbers, by message. */
enum {
    REQUEST_RESOURCE_PROFILES = 1,
    REQUEST_DICTIONARY
};
enum table {
    MAPPINGS = 1,
    LOCATIONS,
    FUNCTIONS,
    LINKS,
    STRINGS,
    ATTRIBUTES,
    STACKS,
    TABLE_END
};
enum {
    RESOURCE_PROFILES_RESOURCE = 1,
    RESOURCE_PROFILES_SCOPE_PROFILES
};
enum {
    RESOURCE_ATTRIBUTES = 1
};
enum {
    SCOPE_PROFILES_SCOPE = 1,
    SCOPE_PROFILES_PROFILES
};
enum {
    SCOPE_NAME = 1,
    SCOPE_VERSION
};
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLES,
    PROFILE_TIME,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD
};
enum {
    SAMPLE_STACK = 1,
    SAMPLE_ATTRIBUTES,
    SAMPLE_VALUES = 4
};
enum {
    STACK_LOCATIONS = 1
};
enum {
    LOCATION_MAPPING = 1,
    LOCATION_ADDRESS,
    LOCATION_LINES,
    LOCATION_ATTRIBUTES
};
enum {
    LINE_FUNCTION = 1,
    LINE_LINE,
    LINE_COLUMN
};
enum {
    FUNCTION_NAME = 1,
    FUNCTION_SYSTEM_NAME,
    FUNCTION_FILENAME,
    FUNCTION_START_LINE
};
enum {
    MAPPING_START = 1,
    MAPPING_LIMIT,
    MAPPING_FILE_OFFSET,
    MAPPING_FILENAME,
    MAPPING_ATTRIBUTES
};
enum {
    VALUE_TYPE_TYPE = 1,
    VALUE_TYPE_UNIT
};
enum {
    LINK_TRACE_ID = 1,
    LINK_SPAN_ID
};
enum {
    ATTRIBUTE_KEY = 1,
    ATTRIBUTE_VALUE,
    ATTRIBUTE_UNIT
};
enum {
    ANY_STRING = 1,
    ANY_INT = 3
};

enum place {
    ON_SAMPLE,
    ON_RESOURCE,
    ON_PROCESS, /* on the resource where that is one process, else on the sample */
};

struct convention {
    const char *label;
    const char *attribute;
    enum place place;
};

static const struct convention conventions[] = {
    {"service_name", "service.name", ON_RESOURCE},
    {"node", "k8s.node.name", ON_RESOURCE},
    {"namespace", "k8s.namespace.name", ON_RESOURCE},
    {"pod", "k8s.pod.name", ON_RESOURCE},
    {"container", "k8s.container.name", ON_RESOURCE},
    {"container_id", "container.id", ON_RESOURCE},
    {"pid", "process.pid", ON_RESOURCE},
    {HOST_NAME, HOST_NAME, ON_RESOURCE},
    {"executable", "process.executable.name", ON_PROCESS},
    {"comm", "process.title", ON_PROCESS},
    {"cgroup", "process.linux.cgroup", ON_PROCESS},
    {"tid", "thread.id", ON_SAMPLE},
    {"thread_comm", "thread.name", ON_SAMPLE},
};

struct placed_sample {
    uint32_t resource;
    uint32_t attributes; /* in `attribute_lists` */
    uint32_t index;
};

struct writer {
    const struct profile *profile;
    const char *host_name; /* or NULL */
    size_t part;
    struct intern tables[TABLE_END];
    struct intern resources;
    struct intern attribute_lists;
    uint32_t *locations; /* by index in the profile; 0 where it is not in the table yet */
};

static uint32_t add_entry(struct intern *table, const struct bytes *entry)
{
    return intern_add(table, entry->len ? (const void *)entry->items : "", entry->len);
}

static uint32_t add_text(struct writer *writer, const char *text)
{
    return intern_add(&writer->tables[STRINGS], text, strlen(text));
}

static void put_string(struct writer *writer, struct bytes *out, uint32_t field, uint32_t string)
{
    protobuf_put_number(out, field, add_text(writer, profile_string(writer->profile, string)));
}

/* `text` is NULL for a number. */
static void put_value(struct bytes *out, const char *text, int64_t number)
{
    AUTO_BYTES struct bytes value = {0};

    if (text) {
        protobuf_put_text(&value, ANY_STRING, text);
    } else {
        protobuf_put_tag(&value, ANY_INT, PROTOBUF_VARINT);
        protobuf_put_varint(&value, (uint64_t)number);
    }
    protobuf_put_inner(out, ATTRIBUTE_VALUE, &value);
}

/* Gives a location or a mapping its one attribute. */
static void put_attribute(struct writer *writer, struct bytes *out, uint32_t field, const char *key,
                          const char *text)
{
    AUTO_BYTES struct bytes entry = {0};
    AUTO_BYTES struct bytes list = {0};

    protobuf_put_number(&entry, ATTRIBUTE_KEY, add_text(writer, key));
    put_value(&entry, text, 0);
    protobuf_put_varint(&list, add_entry(&writer->tables[ATTRIBUTES], &entry));
    protobuf_put_inner(out, field, &list);
}

static uint32_t add_mapping(struct writer *writer, const struct profile_mapping *mapping)
{
    AUTO_BYTES struct bytes entry = {0};

    protobuf_put_number(&entry, MAPPING_START, mapping->start);
    protobuf_put_number(&entry, MAPPING_LIMIT, mapping->limit);
    protobuf_put_number(&entry, MAPPING_FILE_OFFSET, mapping->file_offset);
    put_string(writer, &entry, MAPPING_FILENAME, mapping->path);
    if (mapping->build_id)
        put_attribute(writer, &entry, MAPPING_ATTRIBUTES, "process.executable.build_id.gnu",
                      profile_string(writer->profile, mapping->build_id));
    return add_entry(&writer->tables[MAPPINGS], &entry);
}

static uint32_t add_function(struct writer *writer, const struct profile_function *function)
{
    AUTO_BYTES struct bytes entry = {0};

    put_string(writer, &entry, FUNCTION_NAME, function->name);
    put_string(writer, &entry, FUNCTION_SYSTEM_NAME, function->system_name);
    put_string(writer, &entry, FUNCTION_FILENAME, function->filename);
    protobuf_put_number(&entry, FUNCTION_START_LINE, function->start_line);
    return add_entry(&writer->tables[FUNCTIONS], &entry);
}

/* NULL for a marker, and for generated code of which only a name is known. */
static const char *frame_type(const struct profile *profile,
                              const struct profile_location *location)
{
    static const char *const runtimes[FRAME_RUNTIME_END] = {
        [FRAME_RUNTIME_CPYTHON] = "cpython",
        [FRAME_RUNTIME_PHP] = "php",
        [FRAME_RUNTIME_V8] = "v8js",
        [FRAME_RUNTIME_JVM] = "jvm",
    };

    if (frame_kind_is_tier(location->kind))
        return runtimes[frames_runtime(profile, location)];
    if (location->kind == FRAME_KERNEL)
        return "kernel";
    return location->kind == FRAME_NATIVE && location->mapping ? "native" : NULL;
}

static uint32_t add_location(struct writer *writer, const struct profile_location *location)
{
    const struct profile *profile = writer->profile;
    const char *type = frame_type(profile, location);
    AUTO_BYTES struct bytes entry = {0};
    AUTO_BYTES struct bytes inner = {0};

    protobuf_put_number(&entry, LOCATION_MAPPING,
                        add_mapping(writer, &profile->mappings.items[location->mapping]));
    protobuf_put_number(&entry, LOCATION_ADDRESS, location->address);
    for (uint32_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];

        protobuf_put_number(&inner, LINE_FUNCTION,
                            add_function(writer, profile_function(profile, line->function)));
        protobuf_put_number(&inner, LINE_LINE, line->line);
        protobuf_put_number(&inner, LINE_COLUMN, line->column);
        protobuf_put_inner(&entry, LOCATION_LINES, &inner);
    }
    if (type)
        put_attribute(writer, &entry, LOCATION_ATTRIBUTES, "profile.frame.type", type);
    return add_entry(&writer->tables[LOCATIONS], &entry);
}

static uint32_t add_stack(struct writer *writer, struct profile_stack stack)
{
    AUTO_BYTES struct bytes entry = {0};
    AUTO_BYTES struct bytes list = {0};

    for (size_t i = 0; i < stack.len; i++) {
        uint32_t *known = &writer->locations[stack.locations[i]];

        if (!*known)
            *known = add_location(writer, &writer->profile->locations.items[stack.locations[i]]);
        protobuf_put_varint(&list, *known);
    }
    if (list.len)
        protobuf_put_inner(&entry, STACK_LOCATIONS, &list);
    return add_entry(&writer->tables[STACKS], &entry);
}

static struct convention find_convention(const struct profile *profile, uint32_t labels,
                                         const char *key)
{
    for (size_t i = 0; i < ARRAY_LEN(conventions); i++) {
        if (!strcmp(conventions[i].label, key) &&
            (!strcmp(key, conventions[i].attribute) ||
             !profile_find_label(profile, labels, conventions[i].attribute)))
            return conventions[i];
    }
    return (struct convention){key, key, ON_SAMPLE};
}

bool otlp_is_resource_label(const char *key)
{
    for (size_t i = 0; i < ARRAY_LEN(conventions); i++) {
        if (!strcmp(conventions[i].label, key))
            return conventions[i].place == ON_RESOURCE;
    }
    return false;
}

/* The caller frees. NULL for a number. A cgroup is a line of /proc/PID/cgroup. */
static char *attribute_text(const struct profile *profile, const struct profile_label *label)
{
    const char *text = profile_string(profile, label->text);
    bool is_cgroup = !strcmp(profile_string(profile, label->key), "cgroup");

    return label->text ? xasprintf("%s%s", is_cgroup ? "0::" : "", text) : NULL;
}

static void put_resource_attribute(struct bytes *resource, const char *key, const char *text,
                                   int64_t number)
{
    AUTO_BYTES struct bytes entry = {0};

    protobuf_put_text(&entry, ATTRIBUTE_KEY, key);
    put_value(&entry, text, number);
    protobuf_put_inner(resource, RESOURCE_ATTRIBUTES, &entry);
}

/* In a pod, our own host name is the pod's. */
static void put_host_name(const struct writer *writer, uint32_t labels, struct bytes *resource)
{
    const struct profile_label *node = profile_find_label(writer->profile, labels, "node");
    const char *name = node ? profile_string(writer->profile, node->text) : writer->host_name;

    if (name && *name && !profile_find_label(writer->profile, labels, HOST_NAME))
        put_resource_attribute(resource, HOST_NAME, name, 0);
}

static struct placed_sample place_labels(struct writer *writer, uint32_t labels)
{
    const struct profile *profile = writer->profile;
    struct profile_labels set = profile_labels(profile, labels);
    bool is_process = profile_find_label(profile, labels, "pid");
    AUTO_BYTES struct bytes resource = {0};
    AUTO_BYTES struct bytes list = {0};

    put_host_name(writer, labels, &resource);
    for (size_t i = 0; i < set.len; i++) {
        const struct profile_label *label = &set.items[i];
        AUTO_FREE char *text = attribute_text(profile, label);
        struct convention convention =
            find_convention(profile, labels, profile_string(profile, label->key));
        AUTO_BYTES struct bytes entry = {0};

        if (i && label->key == set.items[i - 1].key)
            continue;
        if (convention.place == ON_RESOURCE || (convention.place == ON_PROCESS && is_process)) {
            put_resource_attribute(&resource, convention.attribute, text, label->number);
            continue;
        }
        protobuf_put_number(&entry, ATTRIBUTE_KEY, add_text(writer, convention.attribute));
        put_value(&entry, text, label->number);
        if (label->unit != label->key)
            put_string(writer, &entry, ATTRIBUTE_UNIT, label->unit);
        protobuf_put_varint(&list, add_entry(&writer->tables[ATTRIBUTES], &entry));
    }
    return (struct placed_sample){.resource = add_entry(&writer->resources, &resource),
                                  .attributes = add_entry(&writer->attribute_lists, &list)};
}

static void put_value_type(struct writer *writer, struct bytes *out, uint32_t field,
                           struct value_type type)
{
    AUTO_BYTES struct bytes inner = {0};

    put_string(writer, &inner, VALUE_TYPE_TYPE, type.type);
    put_string(writer, &inner, VALUE_TYPE_UNIT, type.unit);
    protobuf_put_inner(out, field, &inner);
}

static void put_profile(struct writer *writer, struct bytes *out, size_t type,
                        const struct placed_sample *samples, size_t count)
{
    const struct profile *profile = writer->profile;
    AUTO_BYTES struct bytes message = {0};
    AUTO_BYTES struct bytes sample = {0};
    AUTO_BYTES struct bytes values = {0};

    put_value_type(writer, &message, PROFILE_SAMPLE_TYPE, profile->sample_types.items[type]);
    for (const struct placed_sample *at = samples; at < samples + count; at++) {
        struct profile_stack stack =
            profile_stack(profile, profile_sample(profile, at->index).stack);
        struct span attributes = intern_get(&writer->attribute_lists, at->attributes);

        protobuf_put_number(&sample, SAMPLE_STACK, add_stack(writer, stack));
        if (attributes.len)
            protobuf_put_bytes(&sample, SAMPLE_ATTRIBUTES, attributes);
        protobuf_put_varint(&values, (uint64_t)profile_values(profile, at->index)[type]);
        protobuf_put_inner(&sample, SAMPLE_VALUES, &values);
        protobuf_put_inner(&message, PROFILE_SAMPLES, &sample);
    }
    protobuf_put_fixed64(&message, PROFILE_TIME, (uint64_t)profile->time_ns);
    protobuf_put_number(&message, PROFILE_DURATION, (uint64_t)profile->duration_ns);
    /* Pyroscope refuses a profile with no period. Values that have none are in their own unit. */
    put_value_type(writer, &message, PROFILE_PERIOD_TYPE,
                   profile->period ? profile->period_type : profile->sample_types.items[type]);
    protobuf_put_number(&message, PROFILE_PERIOD, (uint64_t)profile->period ?: 1);
    protobuf_put_inner(out, SCOPE_PROFILES_PROFILES, &message);
}

/* Receivers multiply the count of a CPU profile by its period, and would add that to its CPU time.
 * So one of the two is left out: the time where it only repeats the product, and otherwise, as with
 * mixed rates, the count. Any other profile gives SIZE_MAX. */
static size_t find_redundant_type(const struct profile *profile)
{
    size_t count = profile_count_index(profile), type = 0;

    while (type < profile->sample_types.len &&
           profile->sample_types.items[type].type != profile->period_type.type)
        type++;
    if (type == profile->sample_types.len || type == count ||
        strcmp(profile_string(profile, profile->period_type.type), "cpu") != 0)
        return SIZE_MAX;
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        const int64_t *values = profile_values(profile, i);

        if ((__int128)values[count] * profile->period != values[type])
            return count;
    }
    return type;
}

static int compare_placed(const void *left, const void *right)
{
    const struct placed_sample *a = left, *b = right;

    return a->resource != b->resource ? COMPARE(a->resource, b->resource)
                                      : COMPARE(a->index, b->index);
}

static void write_field(struct output_file *file, uint32_t field, const struct bytes *message)
{
    AUTO_BYTES struct bytes head = {0};

    protobuf_put_tag(&head, field, PROTOBUF_BYTES);
    protobuf_put_varint(&head, message->len);
    output_file_write(file, head.items, head.len);
    output_file_write(file, message->items, message->len);
}

static void write_resource(struct writer *writer, struct output_file *file, size_t skipped_type,
                           const struct placed_sample *samples, size_t count)
{
    AUTO_BYTES struct bytes message = {0};
    AUTO_BYTES struct bytes profiles = {0};
    AUTO_BYTES struct bytes scope = {0};

    protobuf_put_text(&scope, SCOPE_NAME, "cbpfprof");
    protobuf_put_text(&scope, SCOPE_VERSION, CBPFPROF_VERSION);
    protobuf_put_inner(&profiles, SCOPE_PROFILES_SCOPE, &scope);
    for (size_t type = 0, part = 0; type < writer->profile->sample_types.len; type++) {
        if (type != skipped_type && (writer->part == part++ || writer->part == ALL_PARTS))
            put_profile(writer, &profiles, type, samples, count);
    }
    protobuf_put_bytes(&message, RESOURCE_PROFILES_RESOURCE,
                       intern_get(&writer->resources, samples->resource));
    protobuf_put_inner(&message, RESOURCE_PROFILES_SCOPE_PROFILES, &profiles);
    write_field(file, REQUEST_RESOURCE_PROFILES, &message);
}

static void write_resources(struct writer *writer, struct output_file *file)
{
    const struct profile *profile = writer->profile;
    uint32_t count = profile_sample_count(profile);
    uint32_t set_count = intern_count(&profile->label_sets);
    AUTO_FREE struct placed_sample *samples = xcalloc(count, sizeof(*samples));
    AUTO_FREE const struct placed_sample **firsts = xcalloc(set_count, sizeof(void *));
    size_t skipped_type = count ? find_redundant_type(profile) : SIZE_MAX;

    for (uint32_t i = 0; i < count; i++) {
        uint32_t labels = profile_sample(profile, i).labels;

        samples[i] = firsts[labels] ? *firsts[labels] : place_labels(writer, labels);
        samples[i].index = i;
        firsts[labels] = &samples[i];
    }
    qsort(samples, count, sizeof(*samples), compare_placed);
    for (uint32_t start = 0, end = 0; start < count; start = end) {
        while (end < count && samples[end].resource == samples[start].resource)
            end++;
        write_resource(writer, file, skipped_type, samples + start, end - start);
    }
}

static void start_tables(struct writer *writer)
{
    static const uint8_t zeros[16];
    AUTO_BYTES struct bytes link = {0};

    protobuf_put_bytes(&link, LINK_TRACE_ID, (struct span){zeros, 16});
    protobuf_put_bytes(&link, LINK_SPAN_ID, (struct span){zeros, 8});
    for (enum table table = MAPPINGS; table < TABLE_END; table++)
        add_entry(&writer->tables[table], table == LINKS ? &link : &(struct bytes){0});
}

size_t otlp_part_count(const struct profile *profile)
{
    return profile->sample_types.len - (find_redundant_type(profile) != SIZE_MAX);
}

void otlp_write_part(const struct profile *profile, const struct format_options *options,
                     size_t part, struct output_file *file)
{
    struct utsname machine;
    AUTO_FREE char *host_name = options->is_of_this_host && !uname(&machine)
                                    ? text_to_utf8(machine.nodename, strlen(machine.nodename))
                                    : NULL;
    AUTO_FREE uint32_t *locations = xcalloc(profile->locations.len, sizeof(*locations));
    AUTO_BYTES struct bytes dictionary = {0};
    struct writer writer = {
        .profile = profile, .host_name = host_name, .part = part, .locations = locations};

    start_tables(&writer);
    write_resources(&writer, file);
    for (enum table table = MAPPINGS; table < TABLE_END; table++) {
        for (uint32_t i = 0; i < intern_count(&writer.tables[table]); i++)
            protobuf_put_bytes(&dictionary, table, intern_get(&writer.tables[table], i));
        intern_free(&writer.tables[table]);
    }
    write_field(file, REQUEST_DICTIONARY, &dictionary);
    intern_free(&writer.resources);
    intern_free(&writer.attribute_lists);
}

struct error *otlp_write(const struct profile *profile, const struct format_options *options,
                         struct output_file *file)
{
    otlp_write_part(profile, options, ALL_PARTS, file);
    return NULL;
}

/* Each table of the dictionary interns its entries' encoded bytes as they are first referred to.
 * So no entry is repeated or unused, and entry 0 is the empty one, as the protocol asks. */
#include "format/otlp/otlp.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "format/protobuf_message.h"
#include "otlp.pb-c.h"
#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/values.h"

#define ALL_PARTS SIZE_MAX
#define HOST_NAME "host.name"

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
    struct intern mappings, locations, functions, strings, attributes, stacks; /* the dictionary */
    struct intern resources;
    struct intern attribute_lists;
    uint32_t *location_numbers; /* by index in the profile; 0 where it is not in the table yet */
    VEC(uint32_t) frames;
    struct bytes packed;
};

static uint32_t add_entry(struct writer *writer, struct intern *table,
                          const ProtobufCMessage *entry)
{
    struct span packed = protobuf_pack(entry, &writer->packed);

    return intern_add(table, packed.data, packed.len);
}

static uint32_t add_text(struct writer *writer, const char *text)
{
    return intern_add(&writer->strings, text, strlen(text));
}

static uint32_t add_string(struct writer *writer, uint32_t string)
{
    return add_text(writer, profile_string(writer->profile, string));
}

/* `text` is NULL for a number. */
static Otlp__Value value_of(const char *text, int64_t number)
{
    if (text)
        return (Otlp__Value){MESSAGE(otlp__value), .kind_case = OTLP__VALUE__KIND_TEXT,
                             .text = (char *)text};
    return (Otlp__Value){MESSAGE(otlp__value), .kind_case = OTLP__VALUE__KIND_NUMBER,
                         .number = number};
}

static uint32_t add_attribute(struct writer *writer, const char *key, Otlp__Value value,
                              uint32_t unit)
{
    Otlp__Attribute entry = {MESSAGE(otlp__attribute), .key = add_text(writer, key),
                             .value = &value};

    entry.unit = add_string(writer, unit);
    return add_entry(writer, &writer->attributes, &entry.base);
}

static uint32_t add_mapping(struct writer *writer, const struct profile_mapping *mapping)
{
    uint32_t build_id = 0;
    Otlp__Mapping entry = {
        MESSAGE(otlp__mapping),
        .memory_start = mapping->start,
        .memory_limit = mapping->limit,
        .file_offset = mapping->file_offset,
        .filename = add_string(writer, mapping->path),
        .n_attributes = mapping->build_id != 0,
        .attributes = &build_id,
    };

    if (mapping->build_id)
        build_id =
            add_attribute(writer, "process.executable.build_id.gnu",
                          value_of(profile_string(writer->profile, mapping->build_id), 0), 0);
    return add_entry(writer, &writer->mappings, &entry.base);
}

static uint32_t add_function(struct writer *writer, const struct profile_function *function)
{
    Otlp__Function entry = {MESSAGE(otlp__function), .start_line = function->start_line};

    entry.name = add_string(writer, function->name);
    entry.system_name = add_string(writer, function->system_name);
    entry.filename = add_string(writer, function->filename);
    return add_entry(writer, &writer->functions, &entry.base);
}

/* NULL for a marker, and for generated code of which only a name is known. */
static const char *frame_type(const struct profile *profile,
                              const struct profile_location *location)
{
    static const char *const runtimes[FRAME_RUNTIME_END] = {
        [FRAME_RUNTIME_CPYTHON] = "cpython", [FRAME_RUNTIME_PHP] = "php",
        [FRAME_RUNTIME_V8] = "v8js",         [FRAME_RUNTIME_JVM] = "jvm",
        [FRAME_RUNTIME_RUBY] = "ruby",       [FRAME_RUNTIME_PERL] = "perl",
        [FRAME_RUNTIME_DOTNET] = "dotnet",   [FRAME_RUNTIME_BEAM] = "beam",
        [FRAME_RUNTIME_LUAJIT] = "luajit",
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
    AUTO_FREE Otlp__Line *lines = xcalloc(location->line_count, sizeof(*lines));
    AUTO_FREE Otlp__Line **line_list = xcalloc(location->line_count, sizeof(Otlp__Line *));
    uint32_t type_attribute = 0;
    Otlp__Location entry = {
        MESSAGE(otlp__location),
        .mapping = add_mapping(writer, &profile->mappings.items[location->mapping]),
        .address = location->address,
        .n_lines = location->line_count,
        .lines = line_list,
        .n_attributes = type != NULL,
        .attributes = &type_attribute,
    };

    for (uint32_t i = 0; i < location->line_count; i++) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];
        uint32_t function = add_function(writer, profile_function(profile, line->function));

        lines[i] = (Otlp__Line){MESSAGE(otlp__line), .function = function, .line = line->line,
                                .column = line->column};
        line_list[i] = &lines[i];
    }
    if (type)
        type_attribute = add_attribute(writer, "profile.frame.type", value_of(type, 0), 0);
    return add_entry(writer, &writer->locations, &entry.base);
}

static uint32_t add_stack(struct writer *writer, struct profile_stack stack)
{
    VEC_RESERVE(&writer->frames, stack.len);

    Otlp__Stack entry = {MESSAGE(otlp__stack), .n_locations = stack.len,
                         .locations = writer->frames.items};

    for (size_t i = 0; i < stack.len; i++) {
        uint32_t *known = &writer->location_numbers[stack.locations[i]];

        if (!*known)
            *known = add_location(writer, &writer->profile->locations.items[stack.locations[i]]);
        entry.locations[i] = *known;
    }
    return add_entry(writer, &writer->stacks, &entry.base);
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

/* Packed messages that follow each other read as one, so a resource grows by appending. */
static void put_resource_attribute(struct writer *writer, struct bytes *resource, const char *key,
                                   Otlp__Value value)
{
    Otlp__KeyValue pair = {MESSAGE(otlp__key_value), .key = (char *)key, .value = &value};
    Otlp__Resource one = {MESSAGE(otlp__resource), .n_attributes = 1,
                          .attributes = (Otlp__KeyValue *[]){&pair}};

    protobuf_pack(&one.base, &writer->packed);
    VEC_APPEND(resource, writer->packed.items, writer->packed.len);
}

/* In a pod, our own host name is the pod's. */
static void put_host_name(struct writer *writer, uint32_t labels, struct bytes *resource)
{
    const struct profile_label *node = profile_find_label(writer->profile, labels, "node");
    const char *name = node ? profile_string(writer->profile, node->text) : writer->host_name;

    if (name && *name && !profile_find_label(writer->profile, labels, HOST_NAME))
        put_resource_attribute(writer, resource, HOST_NAME, value_of(name, 0));
}

static struct placed_sample place_labels(struct writer *writer, uint32_t labels)
{
    const struct profile *profile = writer->profile;
    struct profile_labels set = profile_labels(profile, labels);
    bool is_process = profile_find_label(profile, labels, "pid");
    AUTO_BYTES struct bytes resource = {0};
    AUTO_FREE uint32_t *list = xcalloc(set.len, sizeof(*list));
    size_t count = 0;

    put_host_name(writer, labels, &resource);
    for (size_t i = 0; i < set.len; i++) {
        const struct profile_label *label = &set.items[i];
        AUTO_FREE char *text = attribute_text(profile, label);
        Otlp__Value value = value_of(text, label->number);
        struct convention convention =
            find_convention(profile, labels, profile_string(profile, label->key));

        if (i && label->key == set.items[i - 1].key)
            continue;
        if (convention.place == ON_RESOURCE || (convention.place == ON_PROCESS && is_process))
            put_resource_attribute(writer, &resource, convention.attribute, value);
        else
            list[count++] = add_attribute(writer, convention.attribute, value,
                                          label->unit == label->key ? 0 : label->unit);
    }
    return (struct placed_sample){
        .resource = intern_add(&writer->resources, resource.len ? (void *)resource.items : "",
                               resource.len),
        .attributes = intern_add(&writer->attribute_lists, list, count * sizeof(*list)),
    };
}

static Otlp__ValueType add_value_type(struct writer *writer, struct value_type type)
{
    Otlp__ValueType out = {MESSAGE(otlp__value_type), .type = add_string(writer, type.type)};

    out.unit = add_string(writer, type.unit);
    return out;
}

/* The caller frees the result's data. Each sample is packed as a Profile of its own, so that only
 * one of them is ever in memory as a message. */
static ProtobufCBinaryData pack_profile(struct writer *writer, size_t type,
                                        const struct placed_sample *samples, size_t count)
{
    const struct profile *profile = writer->profile;
    Otlp__ValueType sample_type = add_value_type(writer, profile->sample_types.items[type]);
    /* Pyroscope refuses a profile with no period. Values that have none are in their own unit. */
    Otlp__ValueType period_type =
        profile->period ? add_value_type(writer, profile->period_type) : sample_type;
    /* The protocol marks a level only by its having no duration. */
    bool is_level = profile_is_level(profile, type);
    bool is_heap = type_is_heap(profile_type_name(profile, type));
    Otlp__Profile header = {
        MESSAGE(otlp__profile),
        .sample_type = &sample_type,
        .time_unix_nano = (uint64_t)(is_level ? levels_time_ns(profile) : profile->time_ns),
        .duration_nano = is_level ? 0 : (uint64_t)profile->duration_ns,
        .period_type = &period_type,
        .period = profile->period ?: 1,
    };
    struct bytes out = {0};

    protobuf_pack(&header.base, &out);
    for (const struct placed_sample *at = samples; at < samples + count; at++) {
        if (is_heap && !profile_values(profile, at->index)[type])
            continue;

        uint32_t stack = profile_sample(profile, at->index).stack;
        struct span attributes = intern_get(&writer->attribute_lists, at->attributes);
        Otlp__Sample sample = {
            MESSAGE(otlp__sample),
            .stack = add_stack(writer, profile_stack(profile, stack)),
            .n_attributes = attributes.len / sizeof(uint32_t),
            .attributes = (uint32_t *)attributes.data,
            .n_values = 1,
            .values = (int64_t *)&profile_values(profile, at->index)[type],
        };
        Otlp__Profile one = {MESSAGE(otlp__profile), .n_samples = 1,
                             .samples = (Otlp__Sample *[]){&sample}};

        protobuf_pack(&one.base, &writer->packed);
        VEC_APPEND(&out, writer->packed.items, writer->packed.len);
    }
    return protobuf_bytes(bytes_span(&out));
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

/* A level that was not read is not 0. */
static bool is_written(const struct profile *profile, size_t type, size_t redundant_type)
{
    return type != redundant_type && (!profile_is_level(profile, type) || levels_are_read(profile));
}

static int compare_placed(const void *left, const void *right)
{
    const struct placed_sample *a = left, *b = right;

    return a->resource != b->resource ? COMPARE(a->resource, b->resource)
                                      : COMPARE(a->index, b->index);
}

struct file_buffer {
    ProtobufCBuffer base;
    struct output_file *file;
};

static void append_to_file(ProtobufCBuffer *buffer, size_t len, const uint8_t *data)
{
    output_file_write(((struct file_buffer *)buffer)->file, data, len);
}

static void write_request(struct output_file *file, Otlp__Request request)
{
    struct file_buffer buffer = {{append_to_file}, file};

    otlp__request__pack_to_buffer(&request, &buffer.base);
}

static void write_resource(struct writer *writer, struct output_file *file, size_t skipped_type,
                           const struct placed_sample *samples, size_t count)
{
    size_t type_count = writer->profile->sample_types.len;
    AUTO_FREE ProtobufCBinaryData *profiles = xcalloc(type_count, sizeof(*profiles));
    Otlp__Scope scope = {MESSAGE(otlp__scope), .name = "cbpfprof", .version = CBPFPROF_VERSION};
    Otlp__ScopeProfiles scoped = {MESSAGE(otlp__scope_profiles), .scope = &scope,
                                  .profiles = profiles};
    Otlp__ResourceProfiles all = {
        MESSAGE(otlp__resource_profiles),
        .resource = protobuf_bytes(intern_get(&writer->resources, samples->resource)),
        .n_scope_profiles = 1,
        .scope_profiles = (Otlp__ScopeProfiles *[]){&scoped},
    };

    for (size_t type = 0, part = 0; type < type_count; type++) {
        if (is_written(writer->profile, type, skipped_type) &&
            (writer->part == part++ || writer->part == ALL_PARTS))
            profiles[scoped.n_profiles++] = pack_profile(writer, type, samples, count);
    }
    write_request(file, (Otlp__Request){MESSAGE(otlp__request), .n_resource_profiles = 1,
                                        .resource_profiles = (Otlp__ResourceProfiles *[]){&all}});
    for (size_t i = 0; i < scoped.n_profiles; i++)
        free(profiles[i].data);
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

/* The caller frees. */
static ProtobufCBinaryData *list_entries(const struct intern *table, size_t *count)
{
    ProtobufCBinaryData *entries = xcalloc(intern_count(table), sizeof(*entries));

    for (*count = 0; *count < intern_count(table); ++*count)
        entries[*count] = protobuf_bytes(intern_get(table, (uint32_t)*count));
    return entries;
}

static void write_dictionary(const struct writer *writer, struct output_file *file)
{
    uint8_t zeros[16] = {0};
    Otlp__Link link = {MESSAGE(otlp__link), .trace_id = {16, zeros}, .span_id = {8, zeros}};
    Otlp__Dictionary out = {MESSAGE(otlp__dictionary), .n_links = 1,
                            .links = (Otlp__Link *[]){&link}};

    out.mappings = list_entries(&writer->mappings, &out.n_mappings);
    out.locations = list_entries(&writer->locations, &out.n_locations);
    out.functions = list_entries(&writer->functions, &out.n_functions);
    out.strings = list_entries(&writer->strings, &out.n_strings);
    out.attributes = list_entries(&writer->attributes, &out.n_attributes);
    out.stacks = list_entries(&writer->stacks, &out.n_stacks);
    write_request(file, (Otlp__Request){MESSAGE(otlp__request), .dictionary = &out});
    free(out.mappings);
    free(out.locations);
    free(out.functions);
    free(out.strings);
    free(out.attributes);
    free(out.stacks);
}

size_t otlp_part_count(const struct profile *profile)
{
    size_t redundant_type = find_redundant_type(profile), count = 0;

    for (size_t type = 0; type < profile->sample_types.len; type++)
        count += is_written(profile, type, redundant_type);
    return count;
}

void otlp_write_part(const struct profile *profile, const struct format_options *options,
                     size_t part, struct output_file *file)
{
    struct utsname machine;
    AUTO_FREE char *host_name = options->is_of_this_host && !uname(&machine)
                                    ? text_to_utf8(machine.nodename, strlen(machine.nodename))
                                    : NULL;
    AUTO_FREE uint32_t *locations = xcalloc(profile->locations.len, sizeof(*locations));
    struct writer writer = {
        .profile = profile, .host_name = host_name, .part = part, .location_numbers = locations};
    struct intern *tables[] = {&writer.mappings, &writer.locations,  &writer.functions,
                               &writer.strings,  &writer.attributes, &writer.stacks};

    for (size_t i = 0; i < ARRAY_LEN(tables); i++)
        intern_add(tables[i], "", 0);
    write_resources(&writer, file);
    write_dictionary(&writer, file);
    for (size_t i = 0; i < ARRAY_LEN(tables); i++)
        intern_free(tables[i]);
    VEC_FREE(&writer.frames);
    VEC_FREE(&writer.packed);
    intern_free(&writer.resources);
    intern_free(&writer.attribute_lists);
}

struct error *otlp_write(const struct profile *profile, const struct format_options *options,
                         struct output_file *file)
{
    otlp_write_part(profile, options, ALL_PARTS, file);
    return NULL;
}

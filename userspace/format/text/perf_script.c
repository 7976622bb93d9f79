/* Most readers give every record the same weight, so each sample becomes a record of its own. */
#include "format/text/perf_script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/frames.h"
#include "profile/timeline.h"
#include "profile/values.h"

#define MAX_MADE_UP_RECORDS 1000000
#define MADE_UP_STEP_NS 1000000 /* the interval that Firefox Profiler assumes */

struct writer {
    const struct profile *profile;
    struct output_file *file;
    size_t value;
    bool has_several_events; /* each with a sample type */
    bool has_shared_types;   /* only the label tells the events apart */
    char **locations;        /* their lines, once written */
    char **tasks;            /* the start of a header, by label set */
    char **events;           /* by sample type */
};

static char *one_word(const char *text, const char *banned)
{
    char *word = text_for_terminal(*text ? text : FRAME_NAME_UNKNOWN);

    for (char *at = word; (at = strpbrk(at, banned));)
        *at = '_';
    return word;
}

static char *module_of(const struct profile *profile, const struct profile_location *location)
{
    AUTO_FREE char *path =
        xstrdup(profile_string(profile, profile->mappings.items[location->mapping].path));
    char *deleted = strstr(path, " (deleted)");

    if (deleted)
        *deleted = '\0';
    return one_word(location->kind == FRAME_KERNEL ? KERNEL_MAPPING_NAME : path, " ()");
}

static char *location_text(const struct profile *profile, const struct profile_location *location)
{
    AUTO_FREE char *module = module_of(profile, location);
    struct bytes text = {0};

    for (uint32_t i = 0; !i || i < location->line_count; i++) {
        uint32_t name = 0;

        if (location->line_count) {
            uint32_t function = profile->lines.items[location->first_line + i].function;

            name = profile_function(profile, function)->name;
        }

        AUTO_FREE char *symbol = text_for_terminal(frames_text(profile, name));
        /* Readers drop a symbol that starts with a bracket. */
        AUTO_FREE char *line =
            xasprintf("\t%" PRIx64 " %s%s (%s)\n", location->address, symbol[0] == '(' ? "_" : "",
                      symbol, i + 1 < location->line_count ? "inlined" : module);

        VEC_APPEND(&text, line, strlen(line));
    }
    VEC_PUSH(&text, 0);
    return (char *)text.items;
}

static char *task_text(const struct profile *profile, uint32_t labels)
{
    const struct profile_label *pid = profile_find_label(profile, labels, "pid");
    const struct profile_label *tid = profile_find_label(profile, labels, "tid");
    const struct profile_label *comm = profile_find_label(profile, labels, "thread_comm");

    comm = comm ? comm : profile_find_label(profile, labels, "comm");
    tid = tid ? tid : pid;

    AUTO_FREE char *name = one_word(profile_string(profile, comm ? comm->text : 0), " ;");

    if (name[0] == '#' || name[0] == '{')
        name[0] = '_';
    return xasprintf("%s%s %" PRId64 "/%" PRId64, name, name[1] ? "" : "_", pid ? pid->number : 0,
                     tid ? tid->number : 0);
}

/* A sample of one of several events has a value only under that event. */
static size_t value_of(const struct writer *writer, uint32_t sample)
{
    for (size_t i = 0; writer->has_several_events && i < writer->profile->sample_types.len; i++) {
        if (profile_values(writer->profile, sample)[i])
            return i;
    }
    return writer->value;
}

static void put(struct writer *writer, const char *text)
{
    output_file_write(writer->file, text, strlen(text));
}

static void put_event(struct writer *writer, uint32_t labels, size_t value)
{
    const struct profile_label *label =
        writer->has_shared_types ? profile_find_label(writer->profile, labels, "event") : NULL;
    AUTO_FREE char *event =
        label ? one_word(profile_string(writer->profile, label->text), " ") : NULL;

    put(writer, event ? event : writer->events[value]);
}

static void write_record(struct writer *writer, struct profile_moment moment, int64_t part,
                         int64_t parts)
{
    const struct profile *profile = writer->profile;
    struct profile_sample sample = profile_sample(profile, moment.sample);
    struct profile_stack stack = profile_stack(profile, sample.stack);
    size_t value = value_of(writer, moment.sample);
    int64_t period = timeline_share(profile_values(profile, moment.sample)[value], part, parts);
    /* Firefox Profiler takes a time of 0 for none. */
    uint64_t time_ns =
        moment.time_ns + (profile->time_ns > 0 ? (uint64_t)profile->time_ns : NS_PER_SECOND);
    char numbers[96];

    if (!writer->tasks[sample.labels])
        writer->tasks[sample.labels] = task_text(profile, sample.labels);
    snprintf(numbers, sizeof(numbers), " [%03" PRIu32 "] %" PRIu64 ".%06" PRIu64 ": %" PRId64 " ",
             moment.cpu, (uint64_t)(time_ns / NS_PER_SECOND),
             (uint64_t)(time_ns % NS_PER_SECOND / 1000), period);
    put(writer, writer->tasks[sample.labels]);
    put(writer, numbers);
    put_event(writer, sample.labels, value);
    put(writer, stack.len ? ":\n" : ":\n\t0 " FRAME_NAME_UNKNOWN " (" FRAME_NAME_UNKNOWN ")\n");
    for (size_t i = 0; i < stack.len; i++) {
        char **text = &writer->locations[stack.locations[i]];

        if (!*text)
            *text = location_text(profile, &profile->locations.items[stack.locations[i]]);
        put(writer, *text);
    }
    put(writer, "\n");
}

/* Samples with no moment, such as lost ones, come last, so that the total stays true. */
static void write_untimed(struct writer *writer, const uint32_t *moment_counts, uint64_t time_ns)
{
    const struct profile *profile = writer->profile;
    size_t count = profile_count_index(profile);
    bool is_one_each =
        !strcmp(profile_type_name(profile, count), "samples") &&
        !strcmp(profile_string(profile, profile->sample_types.items[count].unit), "count") &&
        profile_value_total(profile, count) <= (int64_t)profile->moments.len + MAX_MADE_UP_RECORDS;

    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        const int64_t *values = profile_values(profile, sample);
        int64_t parts = is_one_each && values[count] ? values[count] : 1;

        if (moment_counts[sample] || !values[value_of(writer, sample)])
            continue;
        for (int64_t part = 0; part < parts; part++) {
            write_record(writer, (struct profile_moment){time_ns, sample, 0}, part, parts);
            time_ns += profile->moments.len ? 0 : MADE_UP_STEP_NS;
        }
    }
}

static void write_records(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    AUTO_FREE struct profile_moment *moments = timeline_in_order(profile);
    AUTO_FREE uint32_t *counts = timeline_counts(profile);
    AUTO_FREE uint32_t *written = xcalloc(profile_sample_count(profile), sizeof(*written));
    size_t len = profile->moments.len;

    for (size_t i = 0; i < len; i++)
        write_record(writer, moments[i], written[moments[i].sample]++, counts[moments[i].sample]);
    write_untimed(writer, counts, len ? moments[len - 1].time_ns : 0);
    if (!len)
        put(writer, PERF_SCRIPT_MADE_UP_TIMES);
}

static void free_texts(char **texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(texts[i]);
    free((void *)texts);
}

struct error *perf_script_write(const struct profile *profile, const struct format_options *options,
                                struct output_file *file)
{
    struct writer writer = {.profile = profile, .file = file};
    size_t type_count = profile->sample_types.len;

    TRY(profile_value_index(profile, options->sample_type, &writer.value));
    VEC_FOR_EACH(value, &profile->values) {
        if (*value < 0)
            return error_new("perf script text cannot hold the negative values of a difference");
    }
    for (size_t i = 0; !options->sample_type && i < type_count; i++) {
        if (!strcmp(profile_type_name(profile, writer.value), "samples") &&
            (!strcmp(profile_type_name(profile, i), "cpu") ||
             !strcmp(profile_type_name(profile, i), PERF_SCRIPT_PERIODS)))
            writer.value = i;
    }
    writer.has_several_events =
        !options->sample_type && profile_sample_count(profile) &&
        strcmp(profile_type_name(profile, 0), "samples") != 0 &&
        profile_find_label(profile, profile_sample(profile, 0).labels, "event");
    writer.has_shared_types =
        !strcmp(profile_type_name(profile, 0), "samples") &&
        (type_count == 1 || !strcmp(profile_type_name(profile, 1), PERF_SCRIPT_PERIODS));
    writer.locations = (char **)xcalloc(profile->locations.len, sizeof(char *));
    writer.tasks = (char **)xcalloc(intern_count(&profile->label_sets), sizeof(char *));
    writer.events = (char **)xcalloc(type_count, sizeof(char *));
    for (size_t i = 0; i < type_count; i++) {
        const char *name = profile_type_name(profile, i);

        writer.events[i] = one_word(strcmp(name, "cpu") ? name : "cpu-clock", " ");
    }

    write_records(&writer);

    free_texts(writer.locations, profile->locations.len);
    free_texts(writer.tasks, intern_count(&profile->label_sets));
    free_texts(writer.events, type_count);
    return NULL;
}

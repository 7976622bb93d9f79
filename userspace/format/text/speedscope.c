/* A timeline gives one speedscope profile for each thread, in time order. Without one there is a
 * single profile, whose stacks start with the process's name. */
#include "format/text/speedscope.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/sum.h"
#include "profile/timeline.h"
#include "profile/values.h"

struct frame {
    uint32_t name, file; /* strings */
    uint32_t line;
};

struct row {
    uint32_t thread, order, sample;
    int64_t weight;
};

struct writer {
    const struct profile *profile;
    struct output_file *file;
    const char *unit;
    bool is_timed;
    struct intern frames;
    uint32_t *frame_of_function; /* plus one */
    struct intern threads;       /* their titles */
    VEC(struct row) rows;
};

static void put(struct writer *writer, const char *text)
{
    output_file_write(writer->file, text, strlen(text));
}

static void put_number(struct writer *writer, const char *before, int64_t number)
{
    char text[32];

    put(writer, before);
    output_file_write(writer->file, text, (size_t)snprintf(text, sizeof(text), "%" PRId64, number));
}

static void put_string(struct writer *writer, const char *before, const char *text)
{
    put(writer, before);
    put(writer, "\"");
    for (; *text; text++) {
        char escape[8];

        if ((uint8_t)*text < ' ' || strchr("\"\\\x7f", *text)) {
            snprintf(escape, sizeof(escape), "\\u%04x", (uint8_t)*text);
            put(writer, escape);
        } else {
            output_file_write(writer->file, text, 1);
        }
    }
    put(writer, "\"");
}

static uint32_t frame_of(struct writer *writer, struct frame frame)
{
    return intern_add(&writer->frames, &frame, sizeof(frame));
}

static uint32_t frame_of_function(struct writer *writer, uint32_t index)
{
    if (!writer->frame_of_function[index]) {
        const struct profile_function *function = profile_function(writer->profile, index);

        writer->frame_of_function[index] =
            1 + frame_of(writer,
                         (struct frame){function->name, function->filename, function->start_line});
    }
    return writer->frame_of_function[index] - 1;
}

static void write_stack(struct writer *writer, uint32_t index)
{
    const struct profile *profile = writer->profile;
    struct profile_sample sample = profile_sample(profile, index);
    struct profile_stack stack = profile_stack(profile, sample.stack);
    const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");
    size_t written = 0;

    if (comm && !writer->is_timed)
        put_number(writer, written++ ? "," : "",
                   frame_of(writer, (struct frame){.name = comm->text}));
    if (!stack.len)
        put_number(writer, written++ ? "," : "", frame_of(writer, (struct frame){0}));
    for (size_t i = stack.len; i--;) {
        const struct profile_location *location = &profile->locations.items[stack.locations[i]];

        if (!location->line_count)
            put_number(writer, written++ ? "," : "", frame_of(writer, (struct frame){0}));
        for (uint32_t line = location->line_count; line--;) {
            uint32_t function = profile->lines.items[location->first_line + line].function;

            put_number(writer, written++ ? "," : "", frame_of_function(writer, function));
        }
    }
}

/* Returns the total. */
static int64_t write_profile(struct writer *writer, const struct row *rows, size_t count)
{
    int64_t total = 0;

    put_string(writer, "{\"type\":\"sampled\",\"name\":",
               (const char *)intern_get(&writer->threads, count ? rows->thread : 0).data);
    put_string(writer, ",\"unit\":", writer->unit);
    put(writer, ",\"samples\":[");
    for (size_t i = 0; i < count; i++) {
        put(writer, i ? ",\n[" : "\n[");
        write_stack(writer, rows[i].sample);
        put(writer, "]");
    }
    put(writer, "],\n\"weights\":[");
    for (size_t i = 0; i < count; i++) {
        put_number(writer, i ? "," : "", rows[i].weight);
        total = profile_value_add(total, rows[i].weight);
    }
    put_number(writer, "],\"startValue\":0,\"endValue\":", total);
    put(writer, "}");
    return total;
}

static void write_profiles(struct writer *writer)
{
    const struct row *rows = writer->rows.items;
    int64_t busiest = 0, most = 0, written = 0;

    put(writer, ",\n\"profiles\":[");
    for (size_t start = 0, end = 0; start < writer->rows.len; start = end, written++) {
        while (end < writer->rows.len && rows[end].thread == rows[start].thread)
            end++;
        put(writer, start ? ",\n" : "");

        int64_t total = write_profile(writer, rows + start, end - start);

        if (total > most) {
            most = total;
            busiest = written;
        }
    }
    if (!written)
        write_profile(writer, rows, 0);
    put_number(writer, "],\n\"activeProfileIndex\":", busiest);
}

static void write_frames(struct writer *writer)
{
    put(writer, ",\n\"shared\":{\"frames\":[");
    for (uint32_t i = 0; i < intern_count(&writer->frames); i++) {
        const struct frame *frame = (const void *)intern_get(&writer->frames, i).data;

        put_string(writer,
                   i ? ",\n{\"name\":" : "\n{\"name\":", frames_text(writer->profile, frame->name));
        if (frame->file)
            put_string(writer, ",\"file\":", profile_string(writer->profile, frame->file));
        if (frame->line)
            put_number(writer, ",\"line\":", frame->line);
        put(writer, "}");
    }
    put(writer, "]}}\n");
}

static uint32_t thread_of(struct writer *writer, uint32_t labels)
{
    const struct profile *profile = writer->profile;
    const struct profile_label *tid = profile_find_label(profile, labels, "tid");
    const struct profile_label *comm = profile_find_label(profile, labels, "thread_comm");

    comm = comm ? comm : profile_find_label(profile, labels, "comm");

    const struct profile_label *from = profile_find_label(profile, labels, SUM_RECORDING_LABEL);
    AUTO_FREE char *title = xasprintf(
        "%s (%" PRId64 ")%s%s", frames_text(profile, comm ? comm->text : 0), tid ? tid->number : 0,
        from ? " in " : "", profile_string(profile, from ? from->text : 0));

    return intern_add(&writer->threads, title, strlen(title) + 1);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;

    return a->thread != b->thread ? COMPARE(a->thread, b->thread) : COMPARE(a->order, b->order);
}

static void add_row(struct writer *writer, uint32_t *threads, uint32_t sample, int64_t weight)
{
    uint32_t labels = profile_sample(writer->profile, sample).labels;

    if (!weight)
        return;
    if (writer->is_timed && !threads[labels])
        threads[labels] = thread_of(writer, labels);
    VEC_PUSH(&writer->rows, {threads[labels], (uint32_t)writer->rows.len, sample, weight});
}

static void add_rows(struct writer *writer, size_t value)
{
    const struct profile *profile = writer->profile;
    AUTO_FREE struct profile_moment *moments = timeline_in_order(profile);
    AUTO_FREE uint32_t *counts = timeline_counts(profile);
    AUTO_FREE uint32_t *added = xcalloc(profile_sample_count(profile), sizeof(*added));
    AUTO_FREE uint32_t *threads = xcalloc(intern_count(&profile->label_sets), sizeof(*threads));

    for (size_t i = 0; i < profile->moments.len; i++) {
        uint32_t sample = moments[i].sample;

        add_row(writer, threads, sample,
                timeline_share(profile_values(profile, sample)[value], added[sample]++,
                               counts[sample]));
    }
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        if (!counts[sample])
            add_row(writer, threads, sample, profile_values(profile, sample)[value]);
    }
    VEC_SORT(&writer->rows, compare_rows);
}

static const char *known_unit(const char *unit)
{
    static const char *const known[] = {"nanoseconds", "microseconds", "milliseconds", "seconds",
                                        "bytes"};

    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (!strcmp(unit, known[i]))
            return unit;
    }
    return "none";
}

struct error *speedscope_write(const struct profile *profile, const struct format_options *options,
                               struct output_file *file)
{
    size_t value;

    TRY(profile_value_index(profile, options->sample_type, &value));
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        if (profile_values(profile, i)[value] < 0)
            return error_new("speedscope cannot show the negative values of a difference");
    }

    struct value_type type = profile->sample_types.items[value];
    const char *name = profile_string(profile, type.type);
    AUTO_FREE char *title = options->title ? text_for_terminal(options->title) : xstrdup(name);
    AUTO_FREE uint32_t *frames = xcalloc(profile_function_count(profile), sizeof(*frames));
    struct writer writer = {.profile = profile,
                            .file = file,
                            .unit = known_unit(profile_string(profile, type.unit)),
                            .is_timed = profile->moments.len != 0,
                            .frame_of_function = frames};

    intern_add(&writer.threads, name, strlen(name) + 1);
    add_rows(&writer, value);
    put(&writer, "{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
                 "\"exporter\":\"cbpfprof@" CBPFPROF_VERSION "\"");
    put_string(&writer, ",\"name\":", title);
    write_profiles(&writer);
    write_frames(&writer);
    intern_free(&writer.frames);
    intern_free(&writer.threads);
    VEC_FREE(&writer.rows);
    return NULL;
}

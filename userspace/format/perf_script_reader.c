/* The sample types are known only at the end, so samples wait as records until then. */
#include "format/perf_script_reader.h"

#include <sys/param.h>

#include "format/perf_line.h"
#include "format/perf_script.h"
#include "profile/frames.h"

#define LINES_TO_RECOGNIZE 2

struct task {
    int64_t pid, tid;
    uint32_t comm; /* string */
    uint32_t event;
};

struct record {
    uint64_t time_ns;
    int64_t period;
    uint32_t task, stack, cpu;
};

struct reader {
    struct profile *profile;
    struct intern texts;   /* numbered as the locations */
    struct intern modules; /* numbered as the mappings */
    struct intern tasks;
    struct intern events; /* strings */
    VEC(struct record) records;
    bool lacks_time, lacks_period, has_modules;

    /* Of the sample that is being read. */
    bool is_open, is_skipped;
    struct span rest_of_header;
    VEC(uint32_t) stack;
    VEC(struct perf_frame) frames; /* of one location */
    struct span text;              /* of those frames */
    struct text_location_lines lines;
};

static bool is_inlined(const struct perf_frame *frame)
{
    return span_is(frame->module, "inlined");
}

static struct error *find_mapping(struct reader *reader, const struct perf_frame *frame,
                                  uint32_t *out)
{
    struct profile_mapping mapping = {.has_functions = true};

    if (is_inlined(frame) || span_is(frame->module, FRAME_NAME_UNKNOWN))
        return NULL;
    *out = intern_add(&reader->modules, frame->module.data, frame->module.len);
    if (*out == reader->profile->mappings.len) {
        TRY(text_input_add_name(reader->profile, frame->module, &mapping.path));
        profile_add_mapping(reader->profile, &mapping);
    }
    return NULL;
}

static struct error *add_unnamed(struct reader *reader, const char *path)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *name =
        xasprintf(*path && *path != '[' ? "[%s]" : "%s", slash ? slash + 1 : path);

    return text_input_add_line(reader->profile, span_of_text(name), &reader->lines);
}

/* Java's perf map agent writes inlined calls as "outer->inner". */
static struct error *add_symbol(struct reader *reader, struct span symbol, enum frame_kind kind)
{
    bool has_scope = false; /* after `at` */

    for (size_t at = symbol.len; kind == FRAME_JIT && at-- > 1;) {
        struct span inner = {symbol.data + at, symbol.len - at};

        if (span_cut_prefix(&inner, "::")) {
            has_scope = true;
        } else if (has_scope && span_cut_prefix(&inner, "->")) {
            TRY(text_input_add_line(reader->profile, inner, &reader->lines));
            symbol.len = at;
            has_scope = false;
        }
    }
    return text_input_add_line(reader->profile, symbol, &reader->lines);
}

static struct error *add_location(struct reader *reader)
{
    struct profile *profile = reader->profile;
    const struct perf_frame *outer = &reader->frames.items[reader->frames.len - 1];
    uint32_t mapping = 0;

    TRY(find_mapping(reader, outer, &mapping));

    const char *path = profile_string(profile, profile->mappings.items[mapping].path);
    enum frame_kind kind = frames_kind_at(path, outer->address);

    if (span_is(outer->symbol, FRAME_NAME_TRUNCATED) || span_is(outer->symbol, FRAME_NAME_LOST))
        kind = FRAME_MARKER;
    reader->lines.len = 0;
    VEC_FOR_EACH(frame, &reader->frames) {
        if (!frame->symbol.len || span_is(frame->symbol, FRAME_NAME_UNKNOWN))
            TRY(add_unnamed(reader, path));
        else
            TRY(add_symbol(reader, frame->symbol, kind));
    }
    profile_set_lines(profile, profile_add_location(profile, mapping, outer->address, kind),
                      reader->lines.items, reader->lines.len);
    return NULL;
}

static struct error *end_location(struct reader *reader)
{
    if (!reader->frames.len)
        return NULL;

    uint32_t location = intern_add(&reader->texts, reader->text.data, reader->text.len);

    if (location == reader->profile->locations.len)
        TRY(add_location(reader));
    VEC_PUSH(&reader->stack, location);
    reader->frames.len = 0;
    return NULL;
}

static struct error *add_frame(struct reader *reader, struct span line, struct perf_frame frame)
{
    if (reader->frames.len && reader->frames.items[0].address != frame.address)
        TRY(end_location(reader));
    if (reader->stack.len + reader->frames.len == TEXT_MAX_FRAMES)
        return error_new("more than the limit of %d frames", TEXT_MAX_FRAMES);
    reader->text =
        span_between(reader->frames.len ? reader->text.data : line.data, line.data + line.len);
    VEC_PUSH(&reader->frames, frame);
    return is_inlined(&frame) ? NULL : end_location(reader);
}

static struct error *end_sample(struct reader *reader)
{
    struct perf_frame frame;

    if (!reader->is_open)
        return NULL;
    TRY(end_location(reader));
    if (!reader->stack.len && perf_frame_parse(reader->rest_of_header, &frame)) {
        TRY(add_frame(reader, reader->rest_of_header, frame));
        TRY(end_location(reader));
    }
    reader->records.items[reader->records.len - 1].stack =
        profile_add_stack(reader->profile, reader->stack.items, reader->stack.len);
    reader->stack.len = 0;
    reader->is_open = false;
    return NULL;
}

static struct error *start_sample(struct reader *reader, struct perf_header header)
{
    struct task task = {.pid = header.pid, .tid = header.tid};
    uint32_t event = 0;

    TRY(end_sample(reader));
    reader->is_skipped = span_cut_prefix(&header.rest, "PERF_RECORD_") ||
                         span_cut_prefix(&header.event, "PERF_RECORD_");
    if (reader->is_skipped)
        return NULL;
    TRY(text_input_add_name(reader->profile, header.comm, &task.comm));
    TRY(text_input_add_name(reader->profile, header.event, &event));
    task.event = intern_add(&reader->events, &event, sizeof(event));
    if (task.event == PERF_SCRIPT_MAX_EVENTS)
        return error_new("more than the limit of %d events", PERF_SCRIPT_MAX_EVENTS);
    VEC_PUSH(&reader->records, {.time_ns = header.time_ns,
                                .period = header.has_period ? header.period : 1,
                                .task = intern_add(&reader->tasks, &task, sizeof(task)),
                                .cpu = header.cpu});
    reader->lacks_time |= !header.has_time;
    reader->lacks_period |= !header.has_period;
    reader->rest_of_header = header.rest;
    reader->is_open = true;
    return NULL;
}

/* What `-F +srcline` puts under a frame: "file.c:12", or "module[address]". */
static bool is_source_line(struct span line)
{
    struct span word = span_cut_first_word(&line);

    return memchr(word.data, ':', word.len) || span_cut_suffix(&word, "]");
}

static struct error *read_line(struct reader *reader, const struct text_lines *lines,
                               struct span line)
{
    bool is_last = !lines->rest.len && lines->rest.data[-1] != '\n';
    struct perf_header header;
    struct perf_frame frame;

    /* With no call graph, perf pads the command, and one called "dd" passes for an address. */
    if (line.data[line.len - 1] == ':' || !lines->is_indented ||
        memmem(line.data, line.len, ": ", 2)) {
        if (perf_header_parse(line, &header) && (header.has_time || !lines->is_indented)) {
            if (is_last && !header.rest.len)
                return error_new("the file ends before this sample's frames, so it is cut short");
            return start_sample(reader, header);
        }
    }
    if (reader->is_skipped && lines->is_indented)
        return NULL;
    if (reader->is_open && perf_frame_parse(line, &frame) &&
        (lines->is_indented || frame.module.len)) {
        if (is_last && reader->has_modules && !frame.module.len)
            return error_new("the file ends inside this frame, so it is cut short");
        reader->has_modules = frame.module.len != 0;
        return add_frame(reader, line, frame);
    }
    if (reader->is_open && lines->is_indented && is_source_line(line))
        return NULL;
    return error_new("it is neither a sample's header (command, thread, time, event) nor a frame%s",
                     is_last ? "; the file may be cut short" : "");
}

static uint32_t event_name(const struct reader *reader, uint32_t event)
{
    return *(const uint32_t *)(const void *)intern_get(&reader->events, event).data;
}

static bool is_clock(const char *event)
{
    struct span name = {(const uint8_t *)event, strcspn(event, ":/")};

    return span_is(name, "cpu-clock") || span_is(name, "task-clock");
}

/* Returns the index of the first event's type. */
static size_t add_types(const struct reader *reader)
{
    struct profile *profile = reader->profile;
    uint32_t count = intern_count(&reader->events);

    for (uint32_t i = 0; i < count; i++) {
        const char *event = profile_string(profile, event_name(reader, i));
        bool is_time = is_clock(event) || !strcmp(event, "wall") || !strcmp(event, "off_cpu");

        if (count == 1) {
            profile_add_sample_type(profile, "samples", "count");
            if (!*event || !strcmp(event, "samples") || (is_time && reader->lacks_period))
                return 0;
        }
        profile_add_sample_type(profile, count == 1 && is_clock(event) ? "cpu" : event,
                                is_time && !reader->lacks_period ? "nanoseconds" : "count");
    }
    profile->period_type = profile->sample_types.items[count == 1];
    profile->default_sample_type = profile->period_type.type;
    return count == 1;
}

static uint32_t add_labels(const struct reader *reader, const struct task *task)
{
    struct profile *profile = reader->profile;
    struct profile_label labels[5];
    size_t count = 0;

    labels[count++] =
        (struct profile_label){.key = profile_add_string(profile, "pid"), .number = task->pid};
    labels[count++] =
        (struct profile_label){.key = profile_add_string(profile, "tid"), .number = task->tid};
    for (int i = 0; task->comm && i < 2; i++) {
        labels[count++] = (struct profile_label){
            .key = profile_add_string(profile, i ? "thread_comm" : "comm"), .text = task->comm};
    }
    if (intern_count(&reader->events) > 1) {
        labels[count++] = (struct profile_label){.key = profile_add_string(profile, "event"),
                                                 .text = event_name(reader, task->event)};
    }
    return profile_add_labels(profile, labels, count);
}

static void add_samples(const struct reader *reader)
{
    struct profile *profile = reader->profile;
    size_t first_event = add_types(reader);
    AUTO_FREE uint32_t *labels = xcalloc(intern_count(&reader->tasks), sizeof(*labels));
    uint64_t start_ns = UINT64_MAX, end_ns = 0;

    VEC_FOR_EACH(record, &reader->records) {
        start_ns = MIN(start_ns, record->time_ns);
        end_ns = MAX(end_ns, record->time_ns);
    }
    if (!reader->lacks_time)
        profile->duration_ns = (int64_t)(end_ns - start_ns);
    if (first_event && !reader->lacks_period)
        profile->period = reader->records.items[reader->records.len - 1].period;
    VEC_FOR_EACH(record, &reader->records) {
        const struct task *task = (const void *)intern_get(&reader->tasks, record->task).data;
        int64_t values[PERF_SCRIPT_MAX_EVENTS] = {[0] = (int64_t)first_event};

        if (!labels[record->task])
            labels[record->task] = add_labels(reader, task);
        values[first_event + task->event] = record->period;

        uint32_t sample = profile_add_sample(
            profile, (struct profile_sample){record->stack, labels[record->task]}, values);

        if (!reader->lacks_time)
            VEC_PUSH(&profile->moments, {record->time_ns - start_ns, sample, record->cpu});
    }
}

static void reader_free(struct reader *reader)
{
    intern_free(&reader->texts);
    intern_free(&reader->modules);
    intern_free(&reader->tasks);
    intern_free(&reader->events);
    VEC_FREE(&reader->records);
    VEC_FREE(&reader->stack);
    VEC_FREE(&reader->frames);
    VEC_FREE(&reader->lines);
}

struct error *perf_script_read(struct span content, struct profile *profile)
{
    AUTO(reader_free) struct reader reader = {.profile = profile};
    struct text_lines lines = {.rest = content};

    intern_add(&reader.modules, "", 0);
    for (struct span line; text_lines_next(&lines, &line);)
        TRY_CONTEXT(read_line(&reader, &lines, line), "line %zu", lines.number);
    TRY_CONTEXT(end_sample(&reader), "line %zu", lines.number);
    reader.lacks_time |= span_cut_suffix(&content, "\n" PERF_SCRIPT_MADE_UP_TIMES);
    if (reader.records.len)
        add_samples(&reader);
    else
        profile_add_sample_type(profile, "samples", "count");
    return NULL;
}

bool perf_script_recognizes(struct span content)
{
    struct text_lines lines = {.rest = content};
    struct perf_header header;
    struct span line;

    for (int i = 0; i < LINES_TO_RECOGNIZE && text_lines_next(&lines, &line); i++) {
        if (perf_header_parse(line, &header) && !memchr(header.comm.data, ';', header.comm.len))
            return true;
    }
    return false;
}

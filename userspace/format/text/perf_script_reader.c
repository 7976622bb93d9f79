/* The sample types are known only at the end, so samples wait as records until then. */
#include "format/text/perf_script_reader.h"

#include <string.h>
#include <sys/param.h>

#include "format/perf_events.h"
#include "format/text/perf_scan.h"
#include "format/text/perf_script.h"
#include "profile/frames.h"

struct task {
    int64_t pid, tid;
    uint32_t comm; /* string */
    uint32_t event;
    uint64_t has_ids; /* so wide that there is no padding */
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
    struct perf_events tallies;
    bool lacks_time, has_call_graphs;

    /* These describe the sample that is being read. */
    bool is_open;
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
    AUTO_FREE char *name = xasprintf(*path && *path != '[' ? "[%s]" : "%s", basename(path));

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

static struct error *add_frame(struct reader *reader, struct perf_frame frame)
{
    if (reader->frames.len && (!is_inlined(&reader->frames.items[reader->frames.len - 1]) ||
                               reader->frames.items[0].address != frame.address))
        TRY(end_location(reader));
    if (reader->stack.len + reader->frames.len == TEXT_MAX_FRAMES)
        return error_new("more than the limit of %d frames", TEXT_MAX_FRAMES);
    reader->text = span_between(reader->frames.len ? reader->text.data : frame.text.data,
                                frame.text.data + frame.text.len);
    VEC_PUSH(&reader->frames, frame);
    return NULL;
}

/* The one frame of a sample that has no call graph. Other programs than perf do not pad it. */
static bool find_own_frame(const struct reader *reader, struct perf_frame *out)
{
    struct span fields = reader->rest_of_header;

    return perf_frame_find(fields, out) ||
           (perf_frame_parse(fields, out) && out->symbol.len &&
            (out->module.len || memmem(fields.data, fields.len, "+0x", strlen("+0x"))));
}

static struct error *end_sample(struct reader *reader)
{
    struct perf_frame frame;

    if (!reader->is_open)
        return NULL;
    TRY(end_location(reader));
    if (!reader->stack.len && reader->rest_of_header.len && find_own_frame(reader, &frame)) {
        TRY(add_frame(reader, frame));
        TRY(end_location(reader));
    }
    reader->records.items[reader->records.len - 1].stack =
        profile_add_stack(reader->profile, reader->stack.items, reader->stack.len);
    reader->stack.len = 0;
    reader->is_open = false;
    return NULL;
}

static struct error *start_sample(struct reader *reader, struct perf_header header, bool is_padded)
{
    struct task task = {.has_ids = header.has_ids};
    uint32_t event = 0;

    TRY(end_sample(reader));
    if (header.has_ids) {
        task.pid = header.pid;
        task.tid = header.tid;
    }
    if (header.comm.len)
        TRY(text_input_add_name(reader->profile, header.comm, &task.comm));
    if (header.event.len)
        TRY(text_input_add_name(reader->profile, header.event, &event));
    task.event = intern_add(&reader->events, &event, sizeof(event));
    VEC_PUSH(&reader->records, {.time_ns = header.time_ns,
                                .period = header.has_period ? header.period : 1,
                                .task = intern_add(&reader->tasks, &task, sizeof(task)),
                                .cpu = header.cpu});
    reader->lacks_time |= !header.has_time;
    reader->tallies.lacks_period |= !header.has_period;
    reader->tallies.has_weights |= header.has_period && header.period != 1;
    /* perf pads the command only where no call graph follows. Where an empty one does, an address
     * in the header is that of some data. */
    reader->rest_of_header = reader->has_call_graphs && !is_padded ? (struct span){0} : header.rest;
    reader->is_open = true;
    return NULL;
}

static struct error *read_items(struct reader *reader, struct perf_scan *scan)
{
    for (struct perf_item item;;) {
        TRY(perf_scan_next(scan, &item));
        switch (item.kind) {
        case PERF_ITEM_END:
            return end_sample(reader);
        case PERF_ITEM_HEADER:
            TRY(start_sample(reader, item.header, scan->lines.is_indented));
            break;
        case PERF_ITEM_FRAME:
            reader->has_call_graphs = true;
            TRY(add_frame(reader, item.frame));
            break;
        case PERF_ITEM_INLINED:
            reader->frames.items[reader->frames.len - 1].module = span_of_text("inlined");
            break;
        }
    }
}

static uint32_t event_name(const struct reader *reader, uint32_t event)
{
    return *(const uint32_t *)(const void *)intern_get(&reader->events, event).data;
}

static const struct task *task_of(const struct reader *reader, const struct record *record)
{
    return (const void *)intern_get(&reader->tasks, record->task).data;
}

static uint32_t add_labels(const struct reader *reader, const struct task *task)
{
    struct profile *profile = reader->profile;
    struct profile_label labels[5];
    size_t count = 0;

    if (task->has_ids) {
        labels[count++] =
            (struct profile_label){.key = profile_add_string(profile, "pid"), .number = task->pid};
        labels[count++] =
            (struct profile_label){.key = profile_add_string(profile, "tid"), .number = task->tid};
    }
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

/* Recordings at several rates may have been joined. As in a sum of profiles, the period is then the
 * longest. A period that varies within a process is given by its last value. */
static int64_t find_period(const struct reader *reader)
{
    AUTO_FREE int64_t *periods = xcalloc(intern_count(&reader->tasks), sizeof(*periods));
    AUTO(intern_free) struct intern pids = {0}; /* numbered as `periods` */
    int64_t longest = 0;

    VEC_FOR_EACH(record, &reader->records) {
        int64_t *period =
            &periods[intern_add(&pids, &task_of(reader, record)->pid, sizeof(int64_t))];

        if (*period && *period != record->period)
            return reader->records.items[reader->records.len - 1].period;
        *period = record->period;
        longest = MAX(longest, record->period);
    }
    return longest;
}

static void add_samples(const struct reader *reader)
{
    struct profile *profile = reader->profile;
    bool has_event_types = perf_events_add_types(&reader->tallies, profile);
    AUTO_FREE uint32_t *labels = xcalloc(intern_count(&reader->tasks), sizeof(*labels));
    bool is_period_a_count = profile->sample_types.len == 1;
    uint64_t start_ns = UINT64_MAX, end_ns = 0;

    VEC_FOR_EACH(record, &reader->records) {
        start_ns = MIN(start_ns, record->time_ns);
        end_ns = MAX(end_ns, record->time_ns);
    }
    if (reader->records.len && !reader->lacks_time)
        profile->duration_ns = (int64_t)(end_ns - start_ns);
    if (!has_event_types && profile->period_type.type && !reader->tallies.lacks_period)
        profile->period = find_period(reader);
    VEC_FOR_EACH(record, &reader->records) {
        const struct task *task = task_of(reader, record);
        int64_t values[PERF_EVENTS_MAX_TYPES] = {0};

        if (!labels[record->task])
            labels[record->task] = add_labels(reader, task);
        if (has_event_types) {
            values[task->event] = record->period;
        } else {
            values[0] = is_period_a_count ? record->period : 1;
            values[1] = record->period;
        }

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
    VEC_FREE(&reader->tallies.list);
    VEC_FREE(&reader->records);
    VEC_FREE(&reader->stack);
    VEC_FREE(&reader->frames);
    VEC_FREE(&reader->lines);
}

static void tally_events(struct reader *reader)
{
    for (uint32_t i = 0; i < intern_count(&reader->events); i++)
        VEC_PUSH(&reader->tallies.list, {.name = event_name(reader, i)});
    VEC_FOR_EACH(record, &reader->records)
        reader->tallies.list.items[task_of(reader, record)->event].sample_count++;
}

struct error *perf_script_read(struct span content, struct profile *profile)
{
    AUTO(reader_free) struct reader reader = {.profile = profile};
    struct perf_scan scan = perf_scan_start(content);

    intern_add(&reader.modules, "", 0);
    TRY_CONTEXT(read_items(&reader, &scan), "line %zu", scan.lines.number);
    reader.lacks_time |= span_cut_suffix(&content, "\n" PERF_SCRIPT_MADE_UP_TIMES);
    reader.tallies.lost_count = (uint64_t)scan.lost_count;
    tally_events(&reader);
    add_samples(&reader);

    AUTO_FREE char *caveat = perf_events_caveat(&reader.tallies, profile);

    profile->caveat = profile_add_string(profile, caveat);
    return NULL;
}

bool perf_script_recognizes(struct span content)
{
    return perf_scan_start(content).style != PERF_STYLE_NONE;
}

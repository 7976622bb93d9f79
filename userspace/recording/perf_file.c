#include "recording/perf_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/text.h"
#include "capture/perf/record.h"
#include "event/generic.h"

#define PIPE_HEADER_BYTES 16
#define FILE_HEADER_BYTES 104
#define SECTION_MAX_BYTES (64 * MIB)
#define MAX_EVENTS 8192
#define MAX_EVENT_IDS (1 << 20)
#define MAX_BUILD_IDS (1 << 18)
#define NAME_MAX_BYTES 1024

#define BUILD_ID_HAS_SIZE (1 << 15) /* in a record's `misc` */
#define UPDATE_OF_NAME 2

enum feature {
    FEATURE_BUILD_IDS = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_KERNEL_RELEASE = 4,
    FEATURE_ARCHITECTURE = 6,
    FEATURE_EVENT_NAMES = 12,
    FEATURE_FOLDER = 24,
    FEATURE_CLOCK = 29,
    FEATURE_LIMIT, /* we read none from here on */
};

struct section {
    uint64_t offset;
    uint64_t size;
};

static struct section take_section(struct cursor *cursor)
{
    struct section section;

    cursor_read(cursor, &section, sizeof(section));
    return section;
}

/* Returns false unless all of it is there. */
static bool read_section(int fd, struct section section, struct bytes *out)
{
    out->len = 0;
    if (section.size > SECTION_MAX_BYTES || section.offset > INT64_MAX - SECTION_MAX_BYTES)
        return false;
    VEC_RESERVE(out, section.size + 1);

    ssize_t got = pread(fd, out->items, section.size, (off_t)section.offset);

    out->len = got < 0 ? 0 : (size_t)got;
    return out->len == section.size;
}

void recorded_id_format(struct span id, char out[RECORDED_ID_TEXT_BYTES])
{
    text_hex(id, out, RECORDED_ID_TEXT_BYTES);
}

bool recorded_id_matches(const char *recorded, const char *whole)
{
    size_t len = MIN(strlen(whole), 2 * RECORDED_ID_BYTES);

    return len && !strncmp(recorded, whole, len) && !recorded[len + strspn(recorded + len, "0")];
}

static void set_text(char **text, struct span bytes)
{
    const char *start = bytes.len ? (const char *)bytes.data : "";

    free(*text);
    *text = text_to_utf8(start, strnlen(start, MIN(bytes.len, NAME_MAX_BYTES)));
}

static struct span take_text(struct cursor *cursor)
{
    return cursor_span(cursor, cursor_u32(cursor));
}

/* Attributes grow at their end with each kernel, and a field that is absent is zero. */
static void add_event(struct perf_file *file, struct span attr, struct span ids)
{
    if (attr.len < PERF_ATTR_SIZE_VER0 || file->events.len == MAX_EVENTS)
        return;

    struct recorded_event *event = xcalloc(1, sizeof(*event));
    struct cursor cursor = cursor_over(ids);

    memcpy(&event->attr, attr.data, MIN(attr.len, sizeof(event->attr)));
    event->index = (uint32_t)file->events.len;
    VEC_PUSH(&file->events, event);
    while (cursor_left(&cursor) && file->events_by_id.len < MAX_EVENT_IDS)
        u64_map_put(&file->events_by_id, cursor_u64(&cursor), event);
}

static void add_build_id(struct perf_file *file, uint16_t misc, struct cursor *body)
{
    uint16_t cpu_mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct listed_build_id listed;

    cursor_u32(body); /* the machine's PID */

    struct span id = cursor_span(body, RECORDED_ID_BYTES);
    uint8_t size = (uint8_t)cursor_u32(body);
    const char *path = cursor_string(body);

    if (body->failed || file->build_ids.len == MAX_BUILD_IDS ||
        cpu_mode == PERF_RECORD_MISC_GUEST_KERNEL || cpu_mode == PERF_RECORD_MISC_GUEST_USER)
        return;
    if (misc & BUILD_ID_HAS_SIZE)
        id.len = MIN(id.len, size);
    recorded_id_format(id, listed.id);
    if (!listed.id[strspn(listed.id, "0")])
        return;
    listed.path = xstrdup(path);
    VEC_PUSH(&file->build_ids, listed);
}

static void read_build_ids(struct perf_file *file, struct cursor *section)
{
    while (cursor_left(section)) {
        struct perf_event_header header;

        cursor_read(section, &header, sizeof(header));

        struct cursor body = cursor_over(cursor_span(section, header.size - sizeof(header)));

        add_build_id(file, header.misc, &body);
    }
}

static void read_event_names(struct perf_file *file, struct cursor *section)
{
    uint32_t count = cursor_u32(section);
    uint32_t attr_bytes = cursor_u32(section);

    for (uint32_t i = 0; i < MIN(count, file->events.len); i++) {
        cursor_span(section, attr_bytes);

        uint64_t id_count = cursor_u32(section);
        struct span name = take_text(section);
        struct cursor ids = cursor_over(cursor_span(section, id_count * sizeof(uint64_t)));
        struct recorded_event *event = u64_map_get(&file->events_by_id, cursor_u64(&ids));

        if (!section->failed)
            set_text(&(event ? event : file->events.items[i])->name, name);
    }
}

static void read_clock(struct perf_file *file, struct cursor *section)
{
    uint32_t version = cursor_u32(section);

    cursor_u32(section); /* which clock */

    uint64_t unix_ns = cursor_u64(section);
    uint64_t own_ns = cursor_u64(section);

    if (version == 1 && !section->failed)
        file->unix_offset_ns = unix_ns - own_ns;
}

static void read_feature(struct perf_file *file, uint64_t feature, struct cursor *section)
{
    if (feature == FEATURE_BUILD_IDS)
        read_build_ids(file, section);
    else if (feature == FEATURE_HOSTNAME)
        set_text(&file->hostname, take_text(section));
    else if (feature == FEATURE_KERNEL_RELEASE)
        set_text(&file->kernel_release, take_text(section));
    else if (feature == FEATURE_ARCHITECTURE)
        set_text(&file->architecture, take_text(section));
    else if (feature == FEATURE_EVENT_NAMES)
        read_event_names(file, section);
    else if (feature == FEATURE_CLOCK)
        read_clock(file, section);
}

/* A table after the records has a section for each bit that is set. */
static bool read_features(struct perf_file *file, uint64_t features, uint64_t file_size)
{
    AUTO_BYTES struct bytes table = {0};
    AUTO_BYTES struct bytes bytes = {0};
    uint64_t count = (uint64_t)__builtin_popcountll(features);
    bool is_whole = read_section(
        file->fd, (struct section){file->data_end, count * sizeof(struct section)}, &table);
    struct cursor entries = cursor_over(bytes_span(&table));

    for (uint64_t feature = 0; feature < 64; feature++) {
        if (!(features >> feature & 1))
            continue;

        struct section section = take_section(&entries);

        if (section.offset > file_size || section.size > file_size - section.offset) {
            is_whole = false;
        } else if (feature < FEATURE_LIMIT && section.size &&
                   read_section(file->fd, section, &bytes)) {
            struct cursor cursor = cursor_over(bytes_span(&bytes));

            read_feature(file, feature, &cursor);
        }
    }
    return is_whole;
}

/* Each entry has the attributes, and then the section of the event's IDs. */
static struct error *read_events(struct perf_file *file, struct section section,
                                 uint64_t entry_bytes)
{
    AUTO_BYTES struct bytes entries = {0};
    AUTO_BYTES struct bytes ids = {0};
    uint64_t ids_bytes = 0;

    if (entry_bytes < PERF_ATTR_SIZE_VER0 + sizeof(struct section) || section.size < entry_bytes)
        return error_new("its header lists no events");
    if (section.size / entry_bytes > MAX_EVENTS)
        return error_new("it has more than the limit of %d events", MAX_EVENTS);
    if (!read_section(file->fd, section, &entries))
        return error_new("it is cut short in its list of events, before any sample");
    for (struct cursor cursor = cursor_over(bytes_span(&entries));
         cursor_left(&cursor) >= entry_bytes;) {
        struct span attr = cursor_span(&cursor, entry_bytes - sizeof(struct section));

        if (!read_section(file->fd, take_section(&cursor), &ids))
            return error_new("it is cut short in its list of events, before any sample");
        ids_bytes += ids.len;
        if (ids_bytes > MAX_EVENT_IDS * sizeof(uint64_t))
            return error_new("its events have more than the limit of %d IDs", MAX_EVENT_IDS);
        add_event(file, attr, bytes_span(&ids));
    }
    return NULL;
}

static struct error *read_sections(struct perf_file *file, struct cursor *header,
                                   uint64_t file_size)
{
    uint64_t entry_bytes = cursor_u64(header);
    struct section events = take_section(header);
    struct section data = take_section(header);

    take_section(header); /* unused */

    uint64_t features = cursor_u64(header);

    if (header->failed)
        return error_new("it is cut short in its header");
    if (features >> FEATURE_FOLDER & 1)
        return error_new("its samples are in other files: record without --threads");
    TRY(read_events(file, events, entry_bytes));
    file->data_start = MIN(data.offset, file_size);
    if (!data.size) /* perf fills it in last */
        file->flaw = "perf did not finish it";
    else if (data.size > file_size - file->data_start)
        file->flaw = "it is cut short";
    else
        file->data_end = file->data_start + data.size;
    if (!file->flaw && !read_features(file, features, file_size))
        file->flaw = "it is cut short after its samples";
    return NULL;
}

struct error *perf_file_open(int fd, struct perf_file *out)
{
    AUTO_BYTES struct bytes bytes = {0};
    struct stat status;

    if (fstat(fd, &status))
        return error_errno(errno, "cannot read");
    out->fd = fd;
    out->data_end = (uint64_t)status.st_size;
    read_section(fd, (struct section){0, FILE_HEADER_BYTES}, &bytes);

    struct cursor header = cursor_over(bytes_span(&bytes));
    struct span magic = cursor_span(&header, sizeof(uint64_t));

    if (magic.len && magic.data[0] != 'P')
        return error_new("it was recorded on a big-endian machine: give the text of `perf script`");
    if (cursor_u64(&header) != PIPE_HEADER_BYTES)
        return read_sections(out, &header, (uint64_t)status.st_size);
    out->is_pipe_mode = true;
    out->data_start = PIPE_HEADER_BYTES;
    return NULL;
}

void perf_file_close(struct perf_file *file)
{
    VEC_FOR_EACH(event, &file->events) {
        free((*event)->name);
        free(*event);
    }
    VEC_FOR_EACH(listed, &file->build_ids)
        free(listed->path);
    VEC_FREE(&file->events);
    VEC_FREE(&file->build_ids);
    u64_map_free(&file->events_by_id);
    free(file->hostname);
    free(file->kernel_release);
    free(file->architecture);
}

void perf_file_absorb(struct perf_file *file, const struct file_record *record)
{
    struct cursor body = cursor_over(record->bytes);

    cursor_seek(&body, sizeof(record->header));
    if (record->header.type == PERF_FILE_ATTR && file->is_pipe_mode) {
        struct cursor start = body;

        cursor_u32(&start); /* the event's type */

        struct span attr = cursor_span(&body, cursor_u32(&start));

        add_event(file, attr, cursor_span(&body, cursor_left(&body)));
    } else if (record->header.type == PERF_FILE_BUILD_ID) {
        add_build_id(file, record->header.misc, &body);
    } else if (record->header.type == PERF_FILE_FEATURE) {
        read_feature(file, cursor_u64(&body), &body);
    } else if (record->header.type == PERF_FILE_EVENT_UPDATE &&
               cursor_u64(&body) == UPDATE_OF_NAME) {
        struct recorded_event *event = u64_map_get(&file->events_by_id, cursor_u64(&body));

        if (event && !body.failed)
            set_text(&event->name, cursor_span(&body, cursor_left(&body)));
    }
}

/* perf sees to it that all events of a file have their IDs in the same place. */
static uint64_t event_id_of(const struct perf_event_attr *attr, const struct file_record *record)
{
    bool is_sample = record->header.type == PERF_RECORD_SAMPLE;
    struct perf_event_header header;
    struct record_origin origin;
    struct span body;

    if (attr->sample_type & PERF_SAMPLE_IDENTIFIER && (is_sample || attr->sample_id_all)) {
        struct cursor cursor = cursor_over(record->bytes);

        cursor_seek(&cursor, is_sample ? sizeof(header) : record->bytes.len - sizeof(uint64_t));
        return cursor_u64(&cursor);
    }
    return record_split(attr, record->bytes, &header, &origin, &body) ? origin.event_id : 0;
}

const struct recorded_event *perf_file_event_of(const struct perf_file *file,
                                                const struct file_record *record)
{
    if (!file->events.len)
        return NULL;

    const struct recorded_event *first = file->events.items[0];
    uint64_t id = file->events.len > 1 ? event_id_of(&first->attr, record) : 0;

    /* The records that perf makes up have no ID. */
    return id ? u64_map_get(&file->events_by_id, id) : first;
}

char *recorded_event_name(const struct recorded_event *event)
{
    const struct perf_event_attr *attr = &event->attr;
    struct generic_event known;

    if (event->name && *event->name)
        return xstrdup(event->name);
    for (size_t i = 0; generic_event_at(i, &known); i++) {
        if (known.type == attr->type && known.config == attr->config)
            return xstrdup(known.name);
    }
    return xasprintf("type%" PRIu32 "/config=0x%" PRIx64 "/", attr->type, (uint64_t)attr->config);
}

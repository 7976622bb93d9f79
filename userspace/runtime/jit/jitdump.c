/* jitdump files, as in tools/perf/Documentation/jitdump-specification.txt of Linux. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "runtime/jit/code_file.h"

#define MAGIC 0x4a695444
#define HEADER_BYTES 40
#define PREFIX_BYTES 16
#define LOAD_BYTES 56 /* up to the name */
#define MOVE_BYTES 64 /* the longest fixed part of any record */
#define FLAG_CPU_COUNTER 1
#define LINES_MAX_BYTES (1 * MIB)
#define SAME_FILE "\xff"

/* V8 marks its header's padding, and raises the address of each line by an ELF header's size. */
#define V8_PADDING 0xdeadbeef
#define V8_LINE_BIAS 64
#define V8_CODE_MAX_BYTES (4 * MIB)

enum {
    CODE_LOAD,
    CODE_MOVE,
    CODE_DEBUG_INFO
};

static void give_up_times(struct code_file *file)
{
    file->reading.has_times = false;
    code_file_warn(file, file->has_other_clock
                             ? "code that shared its address has no names: record with `-k mono`"
                             : "its times are not CLOCK_MONOTONIC, so samples from around the time "
                               "that code is replaced have no names");
}

static uint64_t scan_header(struct code_file *file, struct cursor header)
{
    if (header.len < HEADER_BYTES)
        return 0;

    uint32_t magic = cursor_u32(&header);
    uint32_t version = cursor_u32(&header);
    uint32_t size = cursor_u32(&header);

    if (magic != MAGIC || version > 2 || size < HEADER_BYTES) {
        code_file_refuse(file, "not a jitdump file of a known version and byte order");
        return 0;
    }
    cursor_u32(&header); /* the machine */
    file->reading.is_from_v8 = cursor_u32(&header) == V8_PADDING;
    cursor_span(&header, 12); /* the PID and the time */
    file->reading.has_times = true;
    if (cursor_u64(&header) & FLAG_CPU_COUNTER || file->has_other_clock)
        give_up_times(file);
    return size;
}

static uint64_t birth_ns(struct code_file *file, uint64_t stamp)
{
    struct code_reading *reading = &file->reading;
    uint64_t time_ns = stamp - (uint64_t)file->clock_offset_ns;

    if (reading->has_times && time_ns > file->polled_ns + NS_PER_SECOND)
        give_up_times(file);
    if (!reading->has_times)
        return reading->caught_up_ns;
    reading->last_write_ns = time_ns;
    return time_ns;
}

static void add_load(struct code_file *file, struct cursor *payload, uint32_t record,
                     uint64_t stamp)
{
    struct code_reading *reading = &file->reading;
    struct code_body body = {.record = record, .born_ns = birth_ns(file, stamp)};

    cursor_span(payload, 16); /* the PID, the thread, and the address once more */
    body.start = cursor_u64(payload);

    uint64_t len = cursor_u64(payload);

    if (reading->lines_address == body.start) {
        body.lines_record = reading->lines_record;
        reading->lines_record = 0;
    }
    body.len = (uint32_t)len;
    if (len && len <= UINT32_MAX)
        code_file_add(file, body);
}

static void add_move(struct code_file *file, struct cursor *payload, uint64_t stamp)
{
    cursor_span(payload, 16);

    uint64_t from = cursor_u64(payload);
    uint64_t to = cursor_u64(payload);
    const struct code_body *old = code_file_find(file, from, UINT64_MAX);

    if (payload->failed || !old || old->start != from)
        return;

    struct code_body moved = *old;

    moved.born_ns = birth_ns(file, stamp);
    if (file->reading.has_times) {
        struct code_body vacated = moved;

        vacated.record = CODE_RECORD_NONE;
        code_file_add(file, vacated);
    }
    moved.start = to;
    code_file_add(file, moved);
}

static uint64_t scan(struct code_file *file, struct span bytes)
{
    struct code_reading *reading = &file->reading;
    uint64_t left_in_file = (uint64_t)file->status.st_size - reading->position;
    uint64_t done = 0;

    if (!reading->position)
        done = scan_header(file, cursor_over(bytes));
    if (!reading->position && (!done || done > left_in_file))
        return 0;
    while (done + PREFIX_BYTES <= bytes.len) {
        struct cursor payload = cursor_over((struct span){bytes.data + done, bytes.len - done});
        uint32_t record = (uint32_t)(reading->position + done);
        uint32_t id = cursor_u32(&payload);
        uint32_t size = cursor_u32(&payload);
        uint64_t stamp = cursor_u64(&payload);

        if (size < PREFIX_BYTES) {
            code_file_refuse(file, "a record is damaged; the code after it has no names");
            break;
        }
        if (done + size > left_in_file || payload.len < MIN(size, MOVE_BYTES))
            break;
        payload.len = MIN(payload.len, size);
        if (id == CODE_LOAD) {
            add_load(file, &payload, record, stamp);
        } else if (id == CODE_MOVE) {
            add_move(file, &payload, stamp);
        } else if (id == CODE_DEBUG_INFO) {
            reading->lines_address = cursor_u64(&payload);
            reading->lines_record = record;
        }
        done += size;
    }
    return done;
}

/* Node 20 writes freed memory, NULs and all, in place of a script's name; only the length is right.
 * So a name ends at the NUL before the next address near `address`, or before the padding. */
static size_t skip_v8_script(struct cursor *lines, uint64_t address, bool is_last, size_t usual_len)
{
    if (is_last) {
        size_t left = cursor_left(lines);

        return left > usual_len && left - usual_len <= sizeof(uint64_t) ? usual_len : 0;
    }
    for (size_t len = 0; !lines->failed; len++) {
        bool is_nul = !cursor_u8(lines);
        struct cursor next = *lines;

        if (is_nul && cursor_u64(&next) - address + V8_CODE_MAX_BYTES < 2 * V8_CODE_MAX_BYTES)
            return len;
    }
    return 0;
}

/* V8 also lists the lines of functions that it has inlined, without saying which those are. */
static bool take_v8_script(struct cursor *lines, uint64_t address, bool is_last,
                           const struct jit_name *name)
{
    size_t own_len = name->file ? strlen(name->file) : 0;
    size_t len = skip_v8_script(lines, address, is_last, own_len);

    return !name->file || len == own_len || len == own_len + strlen("file://");
}

static void find_line(const struct code_file *file, uint32_t record, uint64_t address,
                      struct jit_name *name)
{
    uint32_t prefix[2] = {0};

    code_file_read(file, record, prefix, sizeof(prefix));

    size_t size = MIN(prefix[1], LINES_MAX_BYTES);
    AUTO_FREE uint8_t *buffer = xreallocarray(NULL, size + 1, 1);
    struct cursor lines = cursor_over(code_file_read(file, record, buffer, size));
    const char *path = "";
    const char *found_path = NULL;
    uint64_t found_start = 0;

    cursor_seek(&lines, PREFIX_BYTES + sizeof(uint64_t));
    for (uint64_t count = cursor_u64(&lines); count; count--) {
        uint64_t start = cursor_u64(&lines) - (file->reading.is_from_v8 ? V8_LINE_BIAS : 0);
        uint32_t line = cursor_u32(&lines);

        cursor_u32(&lines); /* the discriminator */

        bool is_own = line >= name->start_line;

        if (file->reading.is_from_v8) {
            is_own &= take_v8_script(&lines, address, count == 1, name);
        } else {
            const char *text = cursor_string(&lines);

            path = strcmp(text, SAME_FILE) ? text : path;
        }
        if (lines.failed)
            break;
        if (is_own && start <= address && start >= found_start) {
            found_start = start;
            found_path = path;
            name->line = line;
        }
    }
    if (found_path && !name->file && strlen(found_path) < CODE_NAME_MAX_BYTES)
        name->file = xstrdup(found_path);
}

static bool describe(const struct code_file *file, const struct code_body *body, uint64_t address,
                     struct jit_name *out)
{
    uint8_t buffer[LOAD_BYTES + CODE_NAME_MAX_BYTES];
    struct cursor load = cursor_over(code_file_read(file, body->record, buffer, sizeof(buffer)));
    uint32_t id = cursor_u32(&load);
    uint32_t size = cursor_u32(&load);

    if (id != CODE_LOAD || size < LOAD_BYTES)
        return false;
    load.len = MIN(load.len, size);
    cursor_seek(&load, PREFIX_BYTES + 16);

    uint64_t loaded_at = cursor_u64(&load);
    uint64_t len = cursor_u64(&load);

    cursor_seek(&load, LOAD_BYTES);

    const char *raw = cursor_string(&load);

    if (!*raw || len != body->len)
        return false;
    jit_name_parse(raw, out);
    if (body->lines_record)
        find_line(file, body->lines_record, address - body->start + loaded_at, out);
    return true;
}

const struct code_format jitdump_format = {scan, describe, .can_start_anywhere = false};

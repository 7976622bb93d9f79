#include "runtime/jit/code_file.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "process/file_stamp.h"
#include "runtime/jit/jit_errands.h"

#define SLICE_BYTES (256 * KIB)
#define FINGERPRINT_BYTES 256
#define BACKLOG_MAX_BYTES (64 * MIB)
#define FILE_MAX_BYTES (2048 * MIB)
#define ALL_FILES_MAX_BODIES (2 * CODE_FILE_MAX_BODIES)
#define GUARANTEED_BODIES (4 * KIB)
#define MAX_WARNINGS 16
#define MAX_NAMESAKES 64 /* in a row at one address, when looking back for other code */

void code_file_warn(struct code_file *file, const char *problem)
{
    if (file->has_warned)
        return;
    file->has_warned = true;

    AUTO_FREE char *label = text_for_terminal(file->label);
    bool is_among_first = file->shared->warning_count++ < MAX_WARNINGS;

    notice(&file->shared->notices, is_among_first ? NOTICE_WARNING : NOTICE_DEBUG, "%s: %s", label,
           problem);
}

void code_file_refuse(struct code_file *file, const char *problem)
{
    file->reading.is_refused = true;
    code_file_warn(file, problem);
}

struct span code_file_read(const struct code_file *file, uint64_t offset, void *buffer, size_t len)
{
    return (struct span){buffer, jit_errand_read(file, offset, buffer, len)};
}

void code_file_add(struct code_file *file, struct code_body body)
{
    struct code_index *index = &file->reading.index;
    size_t count = index->bodies.len;

    if (count >= CODE_FILE_MAX_BODIES ||
        (count >= GUARANTEED_BODIES && file->shared->body_count >= ALL_FILES_MAX_BODIES)) {
        code_file_warn(file, "too many entries to keep; the oldest lose their names");
        code_index_drop_older_half(index);
        file->shared->body_count -= count - index->bodies.len;
    }
    body.born_by_ns = file->reading.has_times ? body.born_ns : file->reading.written_by_ns;
    code_index_add(index, body);
    file->shared->body_count++;
}

static void drop_index(struct code_file *file, struct code_index *index)
{
    file->shared->body_count -= index->bodies.len;
    code_index_free(index);
}

/* Keeps the entries, though not their names, to tell which addresses pass to other code. */
static void start_over(struct code_file *file, uint64_t now_ns)
{
    if (file->reading.index.bodies.len) {
        drop_index(file, &file->previous);
        file->previous = file->reading.index;
        file->previous_since_ns = file->rewritten_ns;
        file->rewritten_ns = now_ns;
    }
    file->reading = (struct code_reading){0};
    file->rewrites++;
}

static void forget(struct code_file *file)
{
    drop_index(file, &file->reading.index);
    drop_index(file, &file->previous);
    start_over(file, 0);
}

static uint64_t fingerprint(const struct code_file *file)
{
    uint8_t buffer[FINGERPRINT_BYTES];
    uint64_t end = file->reading.position;
    size_t len = MIN(end, sizeof(buffer));
    uint64_t head = hash_bytes(buffer, code_file_read(file, 0, buffer, len).len);
    uint64_t tail = hash_bytes(buffer, code_file_read(file, end - len, buffer, len).len);

    return hash_combine(hash_combine(0, head), tail); /* in a short file the two are equal */
}

static void take_fingerprint(struct code_file *file)
{
    uint64_t late_reads = file->shared->late_reads;

    file->reading.fingerprint = fingerprint(file);
    file->reading.lacks_fingerprint = file->shared->late_reads != late_reads;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A write sets the time before the size, so a new time alone may be an append under way. */
static bool was_rewritten(const struct code_file *file, const struct stat *now)
{
    return !is_same_file(&file->status, now) || now->st_size < file->status.st_size ||
           (file->reading.position && !file->reading.lacks_fingerprint &&
            fingerprint(file) != file->reading.fingerprint);
}

static void read_slice(struct code_file *file)
{
    struct code_reading *reading = &file->reading;
    uint64_t size = (uint64_t)file->status.st_size;

    file->is_behind = false;
    if (size > FILE_MAX_BYTES)
        code_file_refuse(file, "larger than the limit of 2 GiB; not read further");
    if (reading->is_refused || reading->position >= size)
        return;
    if (file->format->can_start_anywhere && size - reading->position > BACKLOG_MAX_BYTES) {
        code_file_warn(file, "only the last 64 MiB are read");
        reading->position = size - BACKLOG_MAX_BYTES;
        reading->is_inside_line = true;
    }

    size_t len = MIN(size - reading->position, SLICE_BYTES);
    AUTO_FREE uint8_t *buffer = xreallocarray(NULL, len, 1);
    uint64_t step = file->format->scan(file, code_file_read(file, reading->position, buffer, len));

    file->is_behind = step && reading->position + len < size;
    reading->position += step;
    take_fingerprint(file);
}

bool code_file_poll(struct code_file *file, uint64_t now_ns)
{
    uint64_t late_reads = file->shared->late_reads;
    bool was_late = file->is_late;
    struct stat now;

    if (file->fd < 0 || !jit_errand_stat(file, &now)) {
        file->is_late = file->fd >= 0;
        file->is_behind = false;
        return false;
    }

    bool has_changed = !is_same_file(&file->status, &now) || now.st_size != file->status.st_size ||
                       timespec_to_ns(now.st_mtim) != timespec_to_ns(file->status.st_mtim);
    bool has_news = has_changed || file->is_behind || was_late;
    bool is_rewritten = has_changed && was_rewritten(file, &now);

    if ((file->is_late = file->shared->late_reads != late_reads)) {
        file->is_behind = false;
        return false;
    }
    if (is_rewritten)
        start_over(file, now_ns);
    file->status = now;
    file->polled_ns = now_ns;

    uint64_t modified_ns = timespec_to_ns(now.st_mtim);
    uint64_t age_ns = clock_ns(CLOCK_REALTIME) - modified_ns;
    uint64_t write_ns = age_ns < now_ns ? now_ns - age_ns : 0;

    if (has_changed) {
        /* A time from before our last look is not that of the write. */
        uint64_t latest_ns = write_ns + file_time_slack_ns(modified_ns);
        bool is_credible = write_ns && latest_ns > file->reading.caught_up_ns;

        file->reading.written_by_ns = is_credible ? MIN(latest_ns, now_ns) : now_ns;
    }
    if (has_news)
        read_slice(file);
    if (file->reading.lacks_fingerprint && file->shared->late_reads == late_reads)
        take_fingerprint(file);
    file->is_late = file->shared->late_reads != late_reads;
    if (has_changed && !file->reading.has_times)
        file->reading.last_write_ns = write_ns;

    /* A writer that stops in the middle of an entry has a buffer, which may hold more. */
    bool is_held_back = !has_changed && file->reading.position < (uint64_t)now.st_size;

    if (!file->is_behind && !file->is_late && !is_held_back)
        file->reading.caught_up_ns = now_ns;
    return has_news;
}

bool code_file_skip(struct code_file *file)
{
    forget(file);
    if (!jit_errand_stat(file, &file->status))
        return false;
    file->is_behind = false;
    file->reading.position = (uint64_t)file->status.st_size;
    take_fingerprint(file);
    return true;
}

const struct code_body *code_file_find(const struct code_file *file, uint64_t address,
                                       uint64_t time_ns)
{
    const struct code_body *body = code_index_find(&file->reading.index, address, time_ns);

    if (!body || body->record == CODE_RECORD_NONE)
        return NULL;
    return file->reading.has_times && body->born_ns > time_ns ? NULL : body;
}

enum past {
    PAST_SAME,    /* the same code, back to the time asked for */
    PAST_UNKNOWN, /* the same code, as far back as the index goes */
    PAST_OTHER,
};

static bool is_same_code(const struct code_file *file, const struct code_body *a,
                         const struct code_body *b)
{
    return file->format->has_name_digests ? a->name_digest == b->name_digest
                                          : a->record == b->record && a->start == b->start;
}

static enum past look_back(const struct code_file *file, const struct code_index *index,
                           const struct code_body *body, uint64_t address, uint64_t since_ns)
{
    for (size_t steps = 0; body->born_by_ns > since_ns; steps++) {
        const struct code_body *before;

        if (steps == MAX_NAMESAKES || !code_index_find_before(index, address, body, &before))
            return PAST_OTHER;
        if (!before)
            return PAST_UNKNOWN;
        if (!is_same_code(file, body, before))
            return PAST_OTHER;
        body = before;
    }
    return PAST_SAME;
}

bool code_file_is_ambiguous(const struct code_file *file, const struct code_body *body,
                            uint64_t address, uint64_t since_ns)
{
    enum past past = look_back(file, &file->reading.index, body, address, since_ns);

    if (past != PAST_UNKNOWN)
        return past == PAST_OTHER;

    const struct code_body *previous = code_index_find(&file->previous, address, UINT64_MAX);

    if (previous && (!file->format->has_name_digests || !is_same_code(file, body, previous)))
        return true;
    if (previous)
        past = look_back(file, &file->previous, previous, address, since_ns);
    return past == PAST_OTHER || (past == PAST_UNKNOWN && since_ns < file->previous_since_ns);
}

void code_file_free(struct code_file *file)
{
    forget(file);
    fd_close(&file->fd);
    free(TAKE(file->label));
}

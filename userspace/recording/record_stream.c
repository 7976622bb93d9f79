#include "recording/record_stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

#include "base/cursor.h"

#define WINDOW_BYTES (256 * KIB) /* a record's size has 16 bits */

/* Bytes that are yet to be cut into records. */
struct window {
    size_t start;
    size_t end;
    uint8_t bytes[WINDOW_BYTES];
};

struct record_stream {
    int fd;
    uint64_t position; /* of the first byte in `plain` */
    uint64_t end;
    char *damage;
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer packed; /* points into `plain` */
    bool may_hold_output;
    struct window plain;
    struct window unpacked;
};

struct record_stream *record_stream_new(int fd, uint64_t start, uint64_t end)
{
    struct record_stream *stream = xcalloc(1, sizeof(*stream));

    stream->fd = fd;
    stream->position = start;
    stream->end = MAX(start, end);
    return stream;
}

void record_stream_release(struct record_stream **stream)
{
    if (!*stream)
        return;
    ZSTD_freeDCtx((*stream)->zstd);
    free((*stream)->damage);
    free(TAKE(*stream));
}

const char *record_stream_damage(const struct record_stream *stream)
{
    return stream->damage;
}

static bool fail(struct record_stream *stream, const char *problem)
{
    if (!stream->damage)
        stream->damage = xasprintf("%s at byte %" PRIu64, problem, stream->position);
    return false;
}

static size_t window_len(const struct window *window)
{
    return window->end - window->start;
}

static void window_make_room(struct window *window)
{
    memmove(window->bytes, window->bytes + window->start, window_len(window));
    window->end -= window->start;
    window->start = 0;
}

/* Returns false where the window holds no whole record. */
static bool take_record(struct record_stream *stream, struct window *window,
                        struct file_record *out)
{
    if (window_len(window) < sizeof(out->header))
        return false;
    memcpy(&out->header, window->bytes + window->start, sizeof(out->header));
    if (out->header.size < sizeof(out->header))
        return fail(stream, "it is damaged");
    if (window_len(window) < out->header.size)
        return false;
    out->bytes = (struct span){window->bytes + window->start, out->header.size};
    out->offset = 0;
    window->start += out->header.size;
    return true;
}

static bool read_more(struct record_stream *stream)
{
    struct window *window = &stream->plain;
    uint64_t offset = stream->position + window_len(window);

    window_make_room(window);

    ssize_t got = pread(stream->fd, window->bytes + window->end,
                        MIN(WINDOW_BYTES - window->end, stream->end - offset), (off_t)offset);

    if (got < 0)
        return errno == EINTR || fail(stream, strerror(errno));
    window->end += (size_t)got;
    if (!got && (stream->position < stream->end || window_len(&stream->unpacked)))
        fail(stream, "it is cut short");
    return got;
}

static bool next_plain(struct record_stream *stream, struct file_record *out)
{
    while (!take_record(stream, &stream->plain, out)) {
        if (stream->damage || !read_more(stream))
            return false;
    }
    out->offset = stream->position;
    stream->position += out->header.size;
    return true;
}

/* Some records are followed by bytes that their size does not count. */
static void skip(struct record_stream *stream, uint64_t len)
{
    if (len > stream->end - stream->position) {
        fail(stream, "it is cut short");
        return;
    }
    stream->plain.start += MIN(len, window_len(&stream->plain));
    stream->position += len;
}

static void unpack_more(struct record_stream *stream)
{
    struct window *window = &stream->unpacked;

    window_make_room(window);

    ZSTD_outBuffer output = {window->bytes, WINDOW_BYTES, window->end};

    if (!stream->zstd)
        stream->zstd = ZSTD_createDCtx();
    if (!stream->zstd ||
        ZSTD_isError(ZSTD_decompressStream(stream->zstd, &output, &stream->packed)))
        fail(stream, "its zstd data is damaged");
    window->end = output.pos;
    stream->may_hold_output = output.pos == output.size;
}

/* Returns false for a record that is the caller's. */
static bool absorb(struct record_stream *stream, const struct file_record *record)
{
    struct cursor body = cursor_over(record->bytes);
    struct span packed;

    cursor_seek(&body, sizeof(record->header));
    switch (record->header.type) {
    case PERF_FILE_TRACING_DATA:
        skip(stream, cursor_u32(&body));
        return true;
    case PERF_FILE_AUXTRACE:
        skip(stream, cursor_u64(&body));
        return true;
    case PERF_FILE_COMPRESSED:
        packed = cursor_span(&body, cursor_left(&body));
        break;
    case PERF_FILE_COMPRESSED_PADDED:
        packed = cursor_span(&body, cursor_u64(&body));
        break;
    default:
        return false;
    }
    if (body.failed)
        fail(stream, "it is damaged");
    stream->packed = (ZSTD_inBuffer){packed.data, packed.len, 0};
    return true;
}

bool record_stream_next(struct record_stream *stream, struct file_record *out)
{
    while (!stream->damage) {
        if (take_record(stream, &stream->unpacked, out))
            return true;
        if (stream->packed.pos < stream->packed.size || stream->may_hold_output)
            unpack_more(stream);
        else if (stream->damage || !next_plain(stream, out))
            return false;
        else if (!absorb(stream, out))
            return true;
    }
    return false;
}

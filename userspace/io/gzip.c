#include "io/gzip.h"

#define ZLIB_CONST
#include <stdbool.h>
#include <stdlib.h>
#include <zlib.h>

#define CHUNK_BYTES (16 * KIB)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16) /* zlib's way to ask for a gzip header */
#define MEMORY_LEVEL 8

/* A day of history is hundreds of megabytes. Past this much, speed counts for more than size. */
#define THOROUGH_BYTES (8 * MIB)

struct gzip_writer {
    z_stream stream;
    struct output_file *file;
    struct bytes pending;
    bool is_hurried;
};

struct error *gzip_open(struct output_file *file, struct gzip_writer **out)
{
    AUTO_FREE struct gzip_writer *writer = xcalloc(1, sizeof(*writer));
    int status = deflateInit2(&writer->stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
                              MEMORY_LEVEL, Z_DEFAULT_STRATEGY);

    if (status != Z_OK)
        return error_new("cannot start to compress: %s", zError(status));
    writer->file = file;
    *out = TAKE(writer);
    return NULL;
}

static void compress_pending(struct gzip_writer *writer, int flush)
{
    uint8_t chunk[CHUNK_BYTES];

    writer->stream.next_in = writer->pending.items;
    writer->stream.avail_in = (uInt)writer->pending.len;
    do {
        writer->stream.next_out = chunk;
        writer->stream.avail_out = sizeof(chunk);
        deflate(&writer->stream, flush);
        output_file_write(writer->file, chunk, sizeof(chunk) - writer->stream.avail_out);
    } while (!writer->stream.avail_out);
    writer->stream.next_out = NULL;
    writer->pending.len = 0;
}

static void hurry(struct gzip_writer *writer)
{
    uint8_t chunk[CHUNK_BYTES];

    compress_pending(writer, Z_BLOCK);
    writer->stream.next_out = chunk;
    writer->stream.avail_out = sizeof(chunk);
    deflateParams(&writer->stream, Z_BEST_SPEED, Z_DEFAULT_STRATEGY);
    output_file_write(writer->file, chunk, sizeof(chunk) - writer->stream.avail_out);
    writer->stream.next_out = NULL;
    writer->is_hurried = true;
}

void gzip_write(struct gzip_writer *writer, struct span data)
{
    VEC_APPEND(&writer->pending, data.data, data.len);
    if (writer->pending.len >= CHUNK_BYTES)
        compress_pending(writer, Z_NO_FLUSH);
    if (!writer->is_hurried && writer->stream.total_in > THOROUGH_BYTES)
        hurry(writer);
}

void gzip_close(struct gzip_writer *writer)
{
    compress_pending(writer, Z_FINISH);
    deflateEnd(&writer->stream);
    VEC_FREE(&writer->pending);
    free(writer);
}

#include "io/unpack.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/cursor.h"

#define STEP_BYTES (256 * KIB)
#define GZIP_MAGIC 0x8b1f
#define GZIP_WINDOW_BITS (MAX_WBITS + 16) /* zlib's way to expect a gzip header */

static struct error *check_size(size_t packed_len, size_t len)
{
    if (len > UNPACK_MAX_BYTES)
        return error_new("it unpacks to more than the limit of %zu MiB", UNPACK_MAX_BYTES / MIB);
    if (len > UNPACK_ANY_RATIO_BYTES && len / UNPACK_MAX_RATIO > packed_len)
        return error_new("it unpacks to more than %d times its size, like a decompression bomb; "
                         "if you trust it, unpack it first",
                         UNPACK_MAX_RATIO);
    return NULL;
}

static void end_inflate(z_stream *stream)
{
    inflateEnd(stream);
}

static struct error *unpack_gzip(struct span packed, struct bytes *out)
{
    AUTO(end_inflate) z_stream stream = {.next_in = packed.data, .avail_in = (uInt)packed.len};
    int status = inflateInit2(&stream, GZIP_WINDOW_BITS);

    while (status == Z_OK) {
        VEC_RESERVE(out, STEP_BYTES);
        stream.next_out = out->items + out->len;
        stream.avail_out = STEP_BYTES;
        status = inflate(&stream, Z_NO_FLUSH);
        out->len += STEP_BYTES - stream.avail_out;
        TRY(check_size(packed.len - stream.avail_in, out->len));
        if (status == Z_STREAM_END && stream.avail_in)
            status = inflateReset(&stream);
    }
    if (status == Z_STREAM_END)
        return NULL;
    if (status == Z_BUF_ERROR)
        return error_new("the gzip data is cut short at byte %zu", packed.len);
    return error_new("the gzip data is damaged before byte %zu: %s", packed.len - stream.avail_in,
                     stream.msg ? stream.msg : zError(status));
}

static void free_zstd(ZSTD_DCtx **context)
{
    ZSTD_freeDCtx(*context);
}

static struct error *unpack_zstd(struct span packed, struct bytes *out)
{
    AUTO(free_zstd) ZSTD_DCtx *context = ZSTD_createDCtx();
    ZSTD_inBuffer input = {packed.data, packed.len, 0};

    if (!context)
        return error_new("cannot start to unpack zstd data");
    for (;;) {
        VEC_RESERVE(out, STEP_BYTES);

        ZSTD_outBuffer output = {out->items + out->len, STEP_BYTES, 0};
        size_t wanted = ZSTD_decompressStream(context, &output, &input);

        if (ZSTD_isError(wanted))
            return error_new("the zstd data is damaged after byte %zu: %s", input.pos,
                             ZSTD_getErrorName(wanted));
        out->len += output.pos;
        TRY(check_size(input.pos, out->len));
        if (input.pos == input.size && !wanted)
            return NULL;
        if (input.pos == input.size && output.pos < output.size)
            return error_new("the zstd data is cut short at byte %zu", packed.len);
    }
}

struct error *unpack_in_place(struct bytes *content)
{
    struct cursor cursor = cursor_over(bytes_span(content));
    uint16_t first = cursor_u16(&cursor);
    uint32_t magic = first | (uint32_t)cursor_u16(&cursor) << 16;
    AUTO_BYTES struct bytes plain = {0};

    TRY(check_size(content->len, content->len));
    if (first == GZIP_MAGIC)
        TRY(unpack_gzip(bytes_span(content), &plain));
    else if (magic == ZSTD_MAGICNUMBER ||
             (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        TRY(unpack_zstd(bytes_span(content), &plain));
    else
        return NULL;
    VEC_FREE(content);
    *content = plain;
    plain.items = NULL;
    return NULL;
}

#include "elf/section_reader.h"

#include <endian.h>
#include <stdlib.h>
#include <sys/param.h>
#include <zlib.h>
#include <zstd.h>

#include "base/text.h"

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

struct inflater {
    z_stream zlib;
    ZSTD_DCtx *zstd;
    uint64_t stored_position;
    ZSTD_inBuffer packed;
    uint64_t plain_offset; /* of `plain` in the contents */
    size_t plain_len;
    uint8_t packed_buffer[32 * KIB];
    uint8_t plain[64 * KIB];
};

static bool has_gnu_compression(const struct elf_file *file, const GElf_Shdr *section)
{
    char name[ELF_NAME_MAX_BYTES];

    elf_file_section_name(file, section, name);
    return text_starts_with(name, ".zdebug");
}

struct section_reader section_reader_open(const struct elf_file *file, const GElf_Shdr *section)
{
    uint8_t head[sizeof(Elf64_Chdr)];

    if (!section || !elf_file_holds(file, (struct elf_range){section->sh_offset, section->sh_size}))
        return (struct section_reader){.file = file};

    struct section_reader reader = {.file = file, .size_bytes = section->sh_size};
    size_t len = elf_file_read(file, section->sh_offset, head, MIN(section->sh_size, sizeof(head)));
    struct cursor header = cursor_over((struct span){head, len});

    if (section->sh_flags & SHF_COMPRESSED) {
        reader.method = cursor_u32(&header);
        cursor_seek(&header, file->is_64_bit ? offsetof(Elf64_Chdr, ch_size) : header.position);
        reader.size_bytes = file->is_64_bit ? cursor_u64(&header) : cursor_u32(&header);
        cursor_seek(&header, file->is_64_bit ? sizeof(Elf64_Chdr) : sizeof(Elf32_Chdr));
        if (reader.method != ELFCOMPRESS_ZLIB && reader.method != ELFCOMPRESS_ZSTD)
            cursor_fail(&header);
    } else if (has_gnu_compression(file, section)) {
        reader.method = ELFCOMPRESS_ZLIB;
        cursor_span(&header, strlen("ZLIB"));
        reader.size_bytes = be64toh(cursor_u64(&header));
    }
    reader.stored = (struct elf_range){section->sh_offset + header.position,
                                       section->sh_size - header.position};
    return header.failed ? (struct section_reader){.file = file} : reader;
}

void section_reader_close(struct section_reader *reader)
{
    if (!reader->inflater)
        return;
    inflateEnd(&reader->inflater->zlib);
    ZSTD_freeDCtx(reader->inflater->zstd);
    free(TAKE(reader->inflater));
}

static bool restart(struct section_reader *reader)
{
    section_reader_close(reader);
    reader->inflater = xcalloc(1, sizeof(*reader->inflater));
    if (reader->method == ELFCOMPRESS_ZLIB)
        return inflateInit(&reader->inflater->zlib) == Z_OK;
    reader->inflater->zstd = ZSTD_createDCtx();
    return reader->inflater->zstd;
}

static bool step_zlib(struct inflater *inflater)
{
    z_stream *zlib = &inflater->zlib;

    zlib->next_in = inflater->packed_buffer + inflater->packed.pos;
    zlib->avail_in = inflater->packed.size - inflater->packed.pos;
    zlib->next_out = inflater->plain;
    zlib->avail_out = sizeof(inflater->plain);

    int status = inflate(zlib, Z_NO_FLUSH);

    inflater->packed.pos = inflater->packed.size - zlib->avail_in;
    inflater->plain_len = sizeof(inflater->plain) - zlib->avail_out;
    return status == Z_OK || status == Z_STREAM_END;
}

static bool step_zstd(struct inflater *inflater)
{
    ZSTD_outBuffer plain = {inflater->plain, sizeof(inflater->plain), 0};
    size_t status = ZSTD_decompressStream(inflater->zstd, &plain, &inflater->packed);

    inflater->plain_len = plain.pos;
    return !ZSTD_isError(status);
}

static bool inflate_more(struct section_reader *reader)
{
    struct inflater *inflater = reader->inflater;

    if (inflater->packed.pos == inflater->packed.size) {
        uint64_t left = reader->stored.size_bytes - inflater->stored_position;
        size_t len =
            elf_file_read(reader->file, reader->stored.offset + inflater->stored_position,
                          inflater->packed_buffer, MIN(left, sizeof(inflater->packed_buffer)));

        inflater->packed = (ZSTD_inBuffer){inflater->packed_buffer, len, 0};
        inflater->stored_position += len;
    }

    size_t before = inflater->packed.pos;

    inflater->plain_offset += inflater->plain_len;
    return (inflater->zstd ? step_zstd(inflater) : step_zlib(inflater)) &&
           (inflater->plain_len || inflater->packed.pos > before);
}

bool section_reader_read(struct section_reader *reader, uint64_t offset, void *out, size_t len)
{
    if (offset > reader->size_bytes || len > reader->size_bytes - offset)
        return false;
    if (!reader->method)
        return !len || elf_file_read(reader->file, reader->stored.offset + offset, out, len) == len;

    bool ok = (reader->inflater && offset >= reader->inflater->plain_offset) || restart(reader);

    while (ok && len) {
        struct inflater *inflater = reader->inflater;
        uint64_t skipped = offset - inflater->plain_offset;

        if (skipped >= inflater->plain_len) {
            ok = inflate_more(reader);
            continue;
        }

        size_t chunk = MIN(len, inflater->plain_len - skipped);

        out = mempcpy(out, inflater->plain + skipped, chunk);
        offset += chunk;
        len -= chunk;
    }
    if (!ok) {
        section_reader_close(reader);
        reader->size_bytes = 0;
    }
    return ok;
}

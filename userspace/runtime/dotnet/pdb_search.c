#include "runtime/dotnet/pdb_search.h"

#include <zlib.h>

#include "base/clock.h"
#include "runtime/dotnet/pdb.h"

#define EMBEDDED_SIGNATURE 0x4244504d /* "MPDB" */
#define EMBEDDED_MAX_BYTES (4 * MIB)  /* in one process */
#define KEPT_MAX_BYTES (32 * MIB)     /* in all together */

/* In a process's life, failures included: it can show us new assemblies without end. */
#define INFLATED_MAX_BYTES (32 * MIB)

/* A block of a few bytes can take microseconds, for its tables. */
#define MAX_DEFLATE_BLOCKS 4096

#define LATE_PERIOD_NS (50 * NS_PER_MS)
#define MAX_LATE_PERIODS 8

/* For one frame. The loop waits for each. */
#define MAX_FILE_BLOCKS 32

/* SString, with which a PEImage starts. */
struct path_string {
    uint32_t bytes; /* with its NUL */
    uint32_t capacity;
    uint32_t flags;
    uint32_t padding;
    uint64_t text;
};

#define STRING_FORM_MASK 7
#define STRING_IS_UTF16 4

struct embedded_header {
    uint32_t signature;
    uint32_t plain_bytes;
};

static bool inflate_whole(z_stream *stream)
{
    int result = inflateInit2(stream, -MAX_WBITS);

    if (result != Z_OK)
        return false;
    for (int i = 0; i < MAX_DEFLATE_BLOCKS && (result == Z_OK || result == Z_BUF_ERROR); i++)
        result = inflate(stream, Z_BLOCK);
    inflateEnd(stream);
    return result == Z_STREAM_END && !stream->avail_out;
}

static bool inflate_embedded(struct assemblies *assemblies, struct assembly *assembly,
                             struct target_memory *memory)
{
    struct metadata_stream embedded = assembly->image.embedded_pdb;
    struct embedded_header header;

    if (embedded.bytes <= sizeof(header) || embedded.bytes > EMBEDDED_MAX_BYTES ||
        assemblies->inflated_bytes >= INFLATED_MAX_BYTES ||
        !target_read(memory, embedded.start, &header, sizeof(header)) ||
        header.signature != EMBEDDED_SIGNATURE || !header.plain_bytes ||
        header.plain_bytes > EMBEDDED_MAX_BYTES - assemblies->embedded_bytes ||
        (memory->kept_bytes && *memory->kept_bytes + header.plain_bytes > KEPT_MAX_BYTES))
        return false;

    AUTO_FREE uint8_t *packed = xcalloc(1, embedded.bytes);

    if (!target_read(memory, embedded.start, packed, embedded.bytes))
        return false;
    assemblies->inflated_bytes += (size_t)embedded.bytes + header.plain_bytes;

    AUTO_FREE uint8_t *plain = xcalloc(1, header.plain_bytes);
    z_stream stream = {.next_in = packed + sizeof(header),
                       .avail_in = embedded.bytes - (uint32_t)sizeof(header),
                       .next_out = plain,
                       .avail_out = header.plain_bytes};
    bool is_whole = inflate_whole(&stream);

    if (is_whole) {
        assembly->embedded_pdb =
            (struct bytes){TAKE(plain), header.plain_bytes, header.plain_bytes};
        assemblies->embedded_bytes += header.plain_bytes;
        assemblies->kept_bytes = memory->kept_bytes;
        if (memory->kept_bytes)
            *memory->kept_bytes += header.plain_bytes;
    }
    return is_whole;
}

static bool find_path(struct target_memory *memory, uint64_t image_object, char out[PATH_MAX])
{
    struct path_string path;

    if (!target_read(memory, image_object, &path, sizeof(path)) || path.bytes < sizeof("/.dll"))
        return false;
    if ((path.flags & STRING_FORM_MASK) == STRING_IS_UTF16
            ? !target_text(memory, path.text, path.bytes / 2 - 1, 2, out, PATH_MAX)
            : !target_string(memory, path.text, out, PATH_MAX))
        return false;

    char *extension = strrchr(out, '.');

    if (*out != '/' || !extension || strlen(extension) != strlen(".pdb"))
        return false;
    memcpy(extension, ".pdb", sizeof(".pdb"));
    return true;
}

/* An errand fails at once while an earlier one is late, so those in quick succession are one. */
static bool is_worth_waiting(struct assembly *assembly)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (now_ns - assembly->late_ns >= LATE_PERIOD_NS) {
        assembly->late_ns = now_ns;
        assembly->late_periods++;
    }
    return assembly->late_periods < MAX_LATE_PERIODS;
}

static bool block_of_file(void *context, uint64_t place, uint8_t out[READER_BLOCK_BYTES])
{
    struct open_pdb *pdb = context;

    if (++pdb->file_blocks > MAX_FILE_BLOCKS)
        return false;

    enum pdb_read outcome =
        pdb_file_read(pdb->memory, pdb->path, &pdb->assembly->permitted_pdb, place, out);

    if (outcome == PDB_READ_LATE)
        pdb->memory->was_late |= is_worth_waiting(pdb->assembly);
    else
        pdb->assembly->late_periods = 0;
    return outcome == PDB_READ_DONE;
}

static enum pdb_place first_place(struct assemblies *assemblies, struct assembly *assembly,
                                  struct target_memory *memory)
{
    if (!assembly->image.has_pdb_id)
        return PDB_NOWHERE;
    if (inflate_embedded(assemblies, assembly, memory))
        return PDB_EMBEDDED;
    if (memory->was_late)
        return PDB_UNSOUGHT;
    return memory->read ? PDB_NOWHERE : PDB_IN_FILE; /* a stand-in for a process has no files */
}

bool pdb_search(struct assemblies *assemblies, struct assembly *assembly,
                struct target_memory *memory, struct open_pdb *out)
{
    bool has_source = true;

    if (assembly->pdb_place == PDB_UNSOUGHT)
        assembly->pdb_place = first_place(assemblies, assembly, memory);
    if (assembly->pdb_place == PDB_EMBEDDED) {
        reader_open_bytes(&out->reader, &assembly->embedded_pdb);
    } else if (assembly->pdb_place == PDB_IN_FILE) {
        out->memory = memory;
        out->assembly = assembly;
        out->file_blocks = 0;
        reader_open(&out->reader, block_of_file, out);
        has_source = find_path(memory, assembly->image_object, out->path);
    } else {
        return false;
    }
    if (has_source && pdb_open(&out->reader, assembly->image.pdb_id, &out->metadata))
        return true;
    if (!memory->was_late)
        assembly->pdb_place = PDB_NOWHERE;
    return false;
}

#include "runtime/dotnet/pdb.h"

#include <sys/param.h>
#include <zlib.h>

#include "runtime/dotnet/metadata.h"
#include "symbolize/source_map/map_job.h"
#include "symbolize/source_map/table.h"

#define EMBEDDED_SIGNATURE 0x4244504d /* "MPDB" */

/* Columns. */
enum {
    DOCUMENT_NAME
};
enum {
    DEBUG_DOCUMENT,
    DEBUG_POINTS
};

struct draft {
    struct metadata_view pdb;
    VEC(struct source_row) rows;
    VEC(struct source_method) methods;
    struct bytes texts;
    VEC(uint32_t) files; /* for each document, the offset of its name in the texts */
};

static void draft_free(struct draft *draft)
{
    VEC_FREE(&draft->rows);
    VEC_FREE(&draft->methods);
    VEC_FREE(&draft->texts);
    VEC_FREE(&draft->files);
}

static bool draft_fits(const struct draft *draft)
{
    return sizeof(struct source_table_header) + draft->rows.len * sizeof(*draft->rows.items) +
               draft->methods.len * sizeof(*draft->methods.items) + draft->texts.len <=
           SOURCE_TABLE_MAX_BYTES;
}

/* A name is a separator, and the blobs of the parts between. */
static bool read_document(struct metadata_view pdb, uint32_t document, char out[RUNTIME_TEXT_BYTES])
{
    AUTO_BYTES struct bytes list = {0};
    AUTO_BYTES struct bytes part = {0};
    struct cursor parts =
        metadata_blob(pdb, metadata_cell(pdb, TABLE_DOCUMENT, document, DOCUMENT_NAME), &list);
    char separator = (char)cursor_u8(&parts);
    size_t len = 0;

    for (size_t i = 0;
         cursor_left(&parts) && i < RUNTIME_TEXT_BYTES && len + 1 < RUNTIME_TEXT_BYTES; i++) {
        if (i && separator)
            out[len++] = separator;

        struct cursor text = metadata_blob(pdb, blob_unsigned(&parts), &part);
        size_t taken = MIN(cursor_left(&text), RUNTIME_TEXT_BYTES - 1 - len);

        cursor_read(&text, out + len, taken);
        len += taken;
    }
    out[len] = '\0';
    return !parts.failed && !pdb.reader->failed;
}

static void add_document(struct draft *draft, uint32_t document)
{
    char name[RUNTIME_TEXT_BYTES];
    bool has_name = read_document(draft->pdb, document, name);

    VEC_PUSH(&draft->files, has_name ? (uint32_t)draft->texts.len : SOURCE_NO_FILE);
    if (has_name)
        VEC_APPEND(&draft->texts, name, strlen(name) + 1);
}

/* A sequence point says where a statement's IL starts, and counts from the one before. One that is
 * hidden has no line. */
static void add_points(struct draft *draft, struct cursor *points, uint32_t document,
                       struct source_method *method)
{
    struct source_row last = {.file = SOURCE_NO_FILE};
    uint64_t offset = 0;
    uint32_t line = 0;

    blob_unsigned(points); /* the signature of its variables */
    document = document ?: blob_unsigned(points);
    for (bool is_first = true; cursor_left(points); is_first = false) {
        uint32_t step = blob_unsigned(points);

        if (!step && !is_first) {
            document = blob_unsigned(points);
            continue;
        }

        uint32_t lines = blob_unsigned(points);
        uint32_t columns = blob_unsigned(points);
        struct source_row row = {(uint32_t)(offset += step), SOURCE_NO_FILE, 0};

        if (offset > INT32_MAX || document - 1 >= draft->files.len) {
            cursor_fail(points);
            return;
        }
        if (lines || columns) {
            row.file = draft->files.items[document - 1];
            row.line = line += line ? (uint32_t)blob_signed(points) : blob_unsigned(points);
            blob_unsigned(points); /* its column */
            if (!method->line || (row.file == method->file && line < method->line)) {
                method->file = row.file;
                method->line = line;
            }
        }
        if (row.file != last.file || row.line != last.line)
            VEC_PUSH(&draft->rows, row);
        last = row;
    }
}

/* A method whose points are damaged is left out. */
static void add_method(struct draft *draft, uint32_t number)
{
    AUTO_BYTES struct bytes blob = {0};
    struct metadata_view pdb = draft->pdb;
    struct source_method method = {.number = number, .first_row = (uint32_t)draft->rows.len};
    uint32_t document = metadata_cell(pdb, TABLE_METHOD_DEBUG, number, DEBUG_DOCUMENT);
    struct cursor points =
        metadata_blob(pdb, metadata_cell(pdb, TABLE_METHOD_DEBUG, number, DEBUG_POINTS), &blob);

    add_points(draft, &points, document, &method);
    if (points.failed || !method.line)
        draft->rows.len = method.first_row;
    else
        VEC_PUSH(&draft->methods, method);
}

struct error *pdb_tabulate(struct bytes *pdb, const uint8_t id[PDB_ID_BYTES], struct bytes *table)
{
    struct reader reader;
    struct metadata metadata;
    AUTO(draft_free) struct draft draft = {.pdb = {&metadata, &reader}};
    uint8_t own_id[PDB_ID_BYTES];

    reader_open_bytes(&reader, pdb);
    if (!metadata_open(&reader, 0, &metadata) || metadata.pdb.bytes < sizeof(own_id))
        return error_new("it is no portable PDB");
    reader_read(&reader, metadata.pdb.start, own_id, sizeof(own_id));
    if (reader.failed || memcmp(own_id, id, sizeof(own_id)) != 0)
        return error_new("it is that of another build");

    uint32_t documents = metadata.tables[TABLE_DOCUMENT].rows;
    uint32_t methods = metadata.tables[TABLE_METHOD_DEBUG].rows;

    /* A reader is for one operation, so each row gets a new one. */
    for (uint32_t row = 1; row <= documents && draft_fits(&draft); row++) {
        reader_open_bytes(&reader, pdb);
        add_document(&draft, row);
    }
    for (uint32_t row = 1; row <= methods && draft_fits(&draft); row++) {
        reader_open_bytes(&reader, pdb);
        add_method(&draft, row);
    }
    if (!draft_fits(&draft))
        return error_new("its lines and names take over %zu MiB", SOURCE_TABLE_MAX_BYTES / MIB);

    struct source_table_header header = {.row_count = (uint32_t)draft.rows.len,
                                         .method_count = (uint32_t)draft.methods.len};

    VEC_APPEND(table, &header, sizeof(header));
    VEC_APPEND(table, draft.rows.items, draft.rows.len * sizeof(*draft.rows.items));
    VEC_APPEND(table, draft.methods.items, draft.methods.len * sizeof(*draft.methods.items));
    VEC_APPEND(table, draft.texts.items, draft.texts.len);
    return NULL;
}

static struct error *unpack(const struct bytes *embedded, struct bytes *out)
{
    struct cursor packed = cursor_over(bytes_span(embedded));
    uint32_t signature = cursor_u32(&packed);
    uint32_t plain_bytes = cursor_u32(&packed);

    if (packed.failed || signature != EMBEDDED_SIGNATURE)
        return error_new("it is no portable PDB");
    if (plain_bytes > SOURCE_MAP_MAX_BYTES)
        return error_new("it is larger than %zu MiB", SOURCE_MAP_MAX_BYTES / MIB);
    VEC_RESERVE(out, plain_bytes);

    z_stream stream = {.next_in = embedded->items + packed.position,
                       .avail_in = (uint32_t)cursor_left(&packed),
                       .next_out = out->items,
                       .avail_out = plain_bytes};
    bool is_whole = inflateInit2(&stream, -MAX_WBITS) == Z_OK &&
                    inflate(&stream, Z_FINISH) == Z_STREAM_END && !stream.avail_out;

    inflateEnd(&stream);
    if (!is_whole)
        return error_new("it cannot be unpacked");
    out->len = plain_bytes;
    return NULL;
}

struct error *pdb_job(const int *fds, struct span input, struct bytes *reply)
{
    struct pdb_request request;
    AUTO_BYTES struct bytes copy = {0};
    AUTO_BYTES struct bytes pdb = {0};

    if (input.len != sizeof(request))
        return error_new("the worker process got a malformed request");
    memcpy(&request, input.data, sizeof(request));
    TRY(source_map_read_file(fds[0], SOURCE_MAP_MAX_BYTES, &copy));
    if (request.is_embedded)
        TRY(unpack(&copy, &pdb));
    else if (copy.len == PDB_GUID_BYTES && !memcmp(copy.items, request.id, copy.len))
        TRY(source_map_read_file(fds[1], SOURCE_MAP_MAX_BYTES, &pdb));
    else
        return NULL;
    return pdb_tabulate(&pdb, request.id, reply);
}

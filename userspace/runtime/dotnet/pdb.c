#include "runtime/dotnet/pdb.h"

#include <sys/param.h>

#include "runtime/dotnet/il_offset.h"

/* Columns. */
enum {
    DOCUMENT_NAME
};
enum {
    DEBUG_DOCUMENT,
    DEBUG_POINTS
};

/* A sequence point: where a statement's IL starts. One that is hidden has no line. */
struct point {
    uint32_t document;
    uint32_t line;
};

struct found_points {
    struct point first; /* the lowest line in the method's first document */
    struct point at_offset;
};

bool pdb_open(struct reader *pdb, const uint8_t id[PDB_ID_BYTES], struct metadata *out)
{
    uint8_t own_id[PDB_ID_BYTES];

    if (!metadata_open(pdb, 0, out) || out->pdb.bytes < sizeof(own_id))
        return false;
    reader_read(pdb, out->pdb.start, own_id, sizeof(own_id));
    return !pdb->failed && !memcmp(own_id, id, sizeof(own_id));
}

/* Each record counts from the one before. */
static struct found_points search_points(struct cursor *points, uint32_t document, uint32_t wanted)
{
    struct found_points found = {0};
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
        struct point point = {document, 0};

        offset += step;
        if (lines || columns) {
            point.line = line += line ? (uint32_t)blob_signed(points) : blob_unsigned(points);
            blob_unsigned(points); /* its column */
            if (!found.first.line || (document == found.first.document && line < found.first.line))
                found.first = point;
        }
        if (offset <= wanted && wanted != IL_OFFSET_UNKNOWN)
            found.at_offset = point;
    }
    return found;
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

void pdb_find_line(struct metadata_view pdb, uint32_t method, uint32_t il_offset,
                   struct runtime_line *out)
{
    AUTO_BYTES struct bytes blob = {0};
    uint32_t document = metadata_cell(pdb, TABLE_METHOD_DEBUG, method, DEBUG_DOCUMENT);
    struct cursor points =
        metadata_blob(pdb, metadata_cell(pdb, TABLE_METHOD_DEBUG, method, DEBUG_POINTS), &blob);
    struct found_points found = search_points(&points, document, il_offset);

    /* A constructor has the initializers of all the files of a partial class. */
    document = found.at_offset.line ? found.at_offset.document : found.first.document;
    if (points.failed || !document || !read_document(pdb, document, out->file)) {
        *out->file = '\0';
        return;
    }
    out->start_line = document == found.first.document ? found.first.line : 0;
    out->line = found.at_offset.line;
}

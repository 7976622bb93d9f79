#include "runtime/dotnet/pdb_search.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"

#define EMBEDDED_MAX_BYTES (16 * MIB) /* packed */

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

/* Gives "" for an assembly that has no file. */
static char *read_path(struct target_memory *memory, uint64_t image_object)
{
    struct path_string path;
    char text[RUNTIME_TEXT_BYTES];

    if (!target_read(memory, image_object, &path, sizeof(path)) || path.bytes < sizeof("/.dll"))
        return xstrdup("");

    bool was_read = (path.flags & STRING_FORM_MASK) == STRING_IS_UTF16
                        ? target_text(memory, path.text, path.bytes / 2 - 1, 2, text, sizeof(text))
                        : target_string(memory, path.text, text, sizeof(text));

    return xstrdup(was_read ? text : "");
}

bool pdb_search(struct assembly *assembly, struct target_memory *memory, struct runtime_script *out)
{
    const struct pe_image *image = &assembly->image;
    bool is_embedded = image->embedded_pdb.bytes && image->embedded_pdb.bytes <= EMBEDDED_MAX_BYTES;

    if (!image->pdb_guid)
        return false;
    if (!assembly->path)
        assembly->path = read_path(memory, assembly->image_object);
    if (memory->was_late) {
        free(TAKE(assembly->path));
        return false;
    }

    const char *extension = strrchr(assembly->path, '.');

    if (!is_embedded &&
        (*assembly->path != '/' || !extension || strlen(extension) != strlen(".pdb")))
        return false;
    *out = (struct runtime_script){
        .key = hash_combine(hash_bytes(image->pdb_id, PDB_ID_BYTES), assembly->base) | 1,
        .address = is_embedded ? image->embedded_pdb.start : image->pdb_guid,
        .bytes = is_embedded ? image->embedded_pdb.bytes : PDB_GUID_BYTES,
        .is_assembly = true,
    };
    memcpy(out->pdb_id, image->pdb_id, PDB_ID_BYTES);
    snprintf(out->path, sizeof(out->path), "%s", *assembly->path ? assembly->path : "an assembly");
    if (!is_embedded)
        snprintf(out->map_path, sizeof(out->map_path), "%.*s.pdb",
                 (int)(extension - assembly->path), assembly->path);
    return true;
}

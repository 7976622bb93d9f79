#include "runtime/v8/scripts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/text.h"
#include "symbolize/source_map/map_job.h"
#include "symbolize/source_map/url.h"

#define TAIL_CHARACTERS 2048

/* A process keeps hundreds, so the paths take only the room that they need. */
struct v8_mapped_script {
    uint64_t key;
    uint64_t digest;
    uint32_t bytes;
    uint32_t width;
    char paths[]; /* the script's and then the map's, each with its NUL */
};

static struct v8_mapped_script *pack(const struct runtime_script *script)
{
    size_t path_bytes = strlen(script->path) + 1;
    size_t map_path_bytes = strlen(script->map_path) + 1;
    struct v8_mapped_script *packed = xcalloc(1, sizeof(*packed) + path_bytes + map_path_bytes);

    *packed = (struct v8_mapped_script){script->key, script->digest, script->bytes, script->width};
    memcpy(mempcpy(packed->paths, script->path, path_bytes), script->map_path, map_path_bytes);
    return packed;
}

static void unpack(const struct v8_mapped_script *packed, uint64_t address,
                   struct runtime_script *out)
{
    size_t path_bytes = strlen(packed->paths) + 1;

    *out = (struct runtime_script){packed->key, address, packed->bytes, packed->width,
                                   .digest = packed->digest};
    memcpy(out->path, packed->paths, path_bytes);
    memcpy(out->map_path, packed->paths + path_bytes, strlen(packed->paths + path_bytes) + 1);
}

/* The comment with an inline map is too long to be found here, but no code looks like its end. */
static bool ends_in_data(const struct script_text *tail)
{
    for (size_t at = 0; at < TAIL_CHARACTERS / 2; at++) {
        uint16_t character = script_at(tail, at);

        if (character <= ' ' || character > '~' || strchr(";,{}\"", character))
            return false;
    }
    return true;
}

static bool copy_path(char out[RUNTIME_TEXT_BYTES], const char *path)
{
    return path && snprintf(out, RUNTIME_TEXT_BYTES, "%s", path) < RUNTIME_TEXT_BYTES;
}

static bool find_paths(const struct script_text *tail, const char *url, struct runtime_script *out)
{
    AUTO_FREE char *map_url = script_comment_value(tail, "sourceMappingURL=");
    AUTO_FREE char *path = text_starts_with(url, "file:///") ? url_to_path("", url) : xstrdup(url);

    if (!copy_path(out->path, path))
        return false;
    if (map_url ? text_starts_with(map_url, "data:") : ends_in_data(tail))
        return true;

    AUTO_FREE char *map_path = map_url ? url_to_path(path, map_url) : NULL;

    return copy_path(out->map_path, map_path) && *map_path;
}

/* Returns false where a read fails. A script that was loaded twice has one key, if the digest
 * covers all of it. */
static bool judge(const struct v8_heap *heap, const struct v8_run *run, const char *url,
                  struct v8_verdict *verdict)
{
    size_t bytes = (size_t)run->count * run->width;
    size_t end_bytes = MIN(bytes, SCRIPT_DIGEST_END_BYTES);
    AUTO_FREE uint8_t *ends = xreallocarray(NULL, 2, SCRIPT_DIGEST_END_BYTES);
    struct script_text tail = {ends, MIN(run->count, TAIL_CHARACTERS), run->width};
    size_t tail_bytes = (size_t)tail.len * tail.width;
    struct runtime_script script = {.bytes = (uint32_t)bytes, .width = run->width};

    if (!target_read(heap->memory, run->address + bytes - tail_bytes, ends, tail_bytes))
        return false;
    if (!find_paths(&tail, url, &script))
        return true;
    if (!target_read(heap->memory, run->address, ends, end_bytes) ||
        !target_read(heap->memory, run->address + bytes - end_bytes, ends + end_bytes, end_bytes))
        return false;
    script.digest =
        script_digest((struct span){ends, end_bytes}, (struct span){ends + end_bytes, end_bytes});
    script.key = hash_combine(hash_combine(script.digest, hash_bytes(url, strlen(url))),
                              bytes > 2 * end_bytes ? verdict->key : bytes);
    verdict->mapped = pack(&script);
    return true;
}

bool v8_scripts_find(struct v8_scripts *scripts, const struct v8_heap *heap, uint64_t script,
                     const char *url, struct runtime_script *out)
{
    uint64_t key = v8_mix(script, v8_field(heap, script, v8_script_id(heap->facts)));
    struct v8_verdict *kept = &scripts->verdicts[(key >> 32) % V8_KEPT_VERDICTS];
    struct v8_run run;

    out->key = 0;
    if (kept->key == key && !kept->mapped)
        return true;

    uint64_t source = v8_field(heap, script, heap->facts->script_source);

    if (!v8_string_run(heap, source, &run) || run.count > SOURCE_MAP_MAX_BYTES)
        return heap->memory->reads_left;
    if (kept->key != key) {
        struct v8_verdict verdict = {key, NULL};

        if (!judge(heap, &run, url, &verdict))
            return false;
        /* A string that was moved meanwhile has no type in its old place. */
        if (v8_string_length(heap, source) < 0) {
            free(verdict.mapped);
            return false;
        }
        free(kept->mapped);
        *kept = verdict;
    }
    if (kept->mapped)
        unpack(kept->mapped, run.address, out);
    return true;
}

void v8_scripts_free(struct v8_scripts *scripts)
{
    for (size_t i = 0; i < V8_KEPT_VERDICTS; i++)
        free(scripts->verdicts[i].mapped);
}

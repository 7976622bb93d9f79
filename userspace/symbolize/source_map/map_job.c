#include "symbolize/source_map/map_job.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "symbolize/source_map/bindings.h"
#include "symbolize/source_map/segments.h"
#include "symbolize/source_map/table.h"
#include "symbolize/source_map/url.h"

#define MAX_NAME_BYTES 128

struct draft {
    const struct script_text *script;
    struct segments segments;
    VEC(struct source_row) rows;
    VEC(struct source_renaming) renamings;
    const struct segment *last_class;

    /* The texts that the table uses, and where each one is in it. */
    struct intern used;
    VEC(uint32_t) offsets;
    struct bytes texts;
};

static void draft_free(struct draft *draft)
{
    segments_free(&draft->segments);
    VEC_FREE(&draft->rows);
    VEC_FREE(&draft->renamings);
    intern_free(&draft->used);
    VEC_FREE(&draft->offsets);
    VEC_FREE(&draft->texts);
}

static const char *text_of(const struct draft *draft, uint32_t number)
{
    return (const char *)intern_get(&draft->segments.texts, number).data;
}

static uint32_t use_text(struct draft *draft, const char *text)
{
    uint32_t number = intern_add(&draft->used, text, strlen(text) + 1);

    if (number == draft->offsets.len) {
        VEC_PUSH(&draft->offsets, (uint32_t)draft->texts.len);
        VEC_APPEND(&draft->texts, text, strlen(text) + 1);
    }
    return draft->offsets.items[number];
}

static void add_row(struct draft *draft, size_t position, uint32_t file, uint32_t line)
{
    struct source_row last = {.file = SOURCE_NO_FILE};
    struct source_row row = {(uint32_t)position, SOURCE_NO_FILE, 0};

    if (draft->rows.items)
        last = draft->rows.items[draft->rows.len - 1];
    if (file != SEGMENT_NONE)
        row = (struct source_row){row.position, use_text(draft, text_of(draft, file)), line + 1};
    if (last.file != row.file || last.line != row.line)
        VEC_PUSH(&draft->rows, row);
}

/* By the format a segment reaches to the next one, but bundlers put code of their own between two
 * modules and do not say so. So it ends with its line, and with its statement unless it stands for
 * a whole line. */
static void add_rows(struct draft *draft, const struct segment *segment, size_t end)
{
    const struct script_text *script = draft->script;
    bool starts_line =
        !segment->position || script_is_line_end(script_at(script, segment->position - 1));
    size_t line_end = segment->position;
    bool has_ended = false;

    while (line_end < end && !script_is_line_end(script_at(script, line_end)))
        line_end++;

    bool is_whole_line = starts_line && line_end < end;

    add_row(draft, segment->position, segment->file, segment->line);
    for (size_t at = segment->position; at < end; at++) {
        uint16_t character = script_at(script, at);

        if (has_ended && script_is_in_word(character)) {
            add_row(draft, at, SEGMENT_NONE, 0);
            return;
        }
        has_ended |= at >= line_end || (!is_whole_line && (character == ';' || character == '}'));
    }
}

static void add_renaming(struct draft *draft, const struct segment *identifier, uint32_t first,
                         uint32_t last)
{
    size_t len = binding_name_end(draft->script, identifier->position) - identifier->position;
    char generated[MAX_NAME_BYTES] = "";

    if (identifier->name == SEGMENT_NONE || len >= sizeof(generated))
        return;
    for (size_t i = 0; i < len; i++)
        generated[i] = (char)script_at(draft->script, identifier->position + i);
    if (strcmp(generated, text_of(draft, identifier->name)) != 0)
        VEC_PUSH(&draft->renamings, {first, last, use_text(draft, generated),
                                     use_text(draft, text_of(draft, identifier->name))});
}

/* A constructor has the name of its class. */
static void add_binding(struct draft *draft, const struct segment *segment)
{
    uint32_t first = 0;
    uint32_t last = 0;

    if (script_is_in_word(script_at(draft->script, (size_t)segment->position - 1)))
        return;

    enum binding_kind kind = binding_at(draft->script, segment->position, &first, &last);
    bool is_constructor = script_has_at(draft->script, segment->position, "constructor(");

    if (kind == BINDS_CLASS)
        draft->last_class = segment;
    if (kind == BINDS_FUNCTION)
        add_renaming(draft, is_constructor && draft->last_class ? draft->last_class : segment,
                     first, last);
}

struct error *source_map_tabulate(struct bytes *json, const struct script_text *script,
                                  const char *base, struct bytes *table)
{
    AUTO(draft_free) struct draft draft = {.script = script};

    TRY(segments_read(json, script, base, &draft.segments));
    for (size_t i = 0, count = draft.segments.list.len; i < count; i++) {
        const struct segment *segment = &draft.segments.list.items[i];

        add_rows(&draft, segment, i + 1 < count ? segment[1].position : script->len);
        if (segment->name != SEGMENT_NONE || i + 1 == count ||
            segment[1].position != segment->position)
            add_binding(&draft, segment);
    }

    struct source_table_header header = {(uint32_t)draft.rows.len, (uint32_t)draft.renamings.len,
                                         0};

    VEC_APPEND(table, &header, sizeof(header));
    VEC_APPEND(table, draft.rows.items, draft.rows.len * sizeof(*draft.rows.items));
    VEC_APPEND(table, draft.renamings.items, draft.renamings.len * sizeof(*draft.renamings.items));
    VEC_APPEND(table, draft.texts.items, draft.texts.len);
    if (table->len > SOURCE_TABLE_MAX_BYTES)
        return error_new("its lines and names take over %zu MiB", SOURCE_TABLE_MAX_BYTES / MIB);
    return NULL;
}

/* It goes by the size that the file states, which is 0 for those of /proc. */
struct error *source_map_read_file(int fd, size_t max_bytes, struct bytes *out)
{
    struct stat status;

    if (fstat(fd, &status))
        return error_errno(errno, "it cannot be read");
    if ((uint64_t)status.st_size > max_bytes)
        return error_new("it is larger than %zu MiB", max_bytes / MIB);
    VEC_RESERVE(out, (size_t)status.st_size + 1);
    while (out->len < (size_t)status.st_size) {
        ssize_t got =
            pread(fd, out->items + out->len, (size_t)status.st_size - out->len, (off_t)out->len);

        if (got <= 0)
            return error_errno(got ? errno : EIO, "it cannot be read");
        out->len += (size_t)got;
    }
    return NULL;
}

struct error *source_map_job(const int *fds, struct span input, struct bytes *reply)
{
    struct source_map_request request = {0};
    AUTO_BYTES struct bytes source = {0};
    AUTO_BYTES struct bytes json = {0};

    if (input.len == sizeof(request))
        memcpy(&request, input.data, sizeof(request));
    if ((request.width != 1 && request.width != 2) || request.base[sizeof(request.base) - 1])
        return error_new("the worker process got a malformed request");
    TRY(source_map_read_file(fds[0], request.width * SOURCE_MAP_MAX_BYTES, &source));

    struct script_text script = {source.items, (uint32_t)(source.len / request.width),
                                 request.width};
    size_t end_bytes = MIN(source.len, SCRIPT_DIGEST_END_BYTES);

    if (request.digest !=
        script_digest((struct span){source.items, end_bytes},
                      (struct span){source.items + source.len - end_bytes, end_bytes}))
        return NULL;
    if (request.is_inline) {
        AUTO_FREE char *url = script_comment_value(&script, "sourceMappingURL=");

        if (!url || !url_read_data(url, &json))
            return NULL;
    } else {
        TRY(source_map_read_file(fds[1], SOURCE_MAP_MAX_BYTES, &json));
    }
    return source_map_tabulate(&json, &script, request.base, reply);
}

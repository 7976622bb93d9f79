#include "symbolize/source_map/segments.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/u64_list.h"
#include "symbolize/source_map/url.h"

#define MAX_SEGMENTS (16 * MIB)
#define MAX_TEXT_BYTES 511
#define MAX_NUMBER_BITS 35
#define MALFORMED "it is no valid source map"
#define FOREIGN "it does not fit the script that runs"

/* A segment of another script's map falls inside a word about every other time. Compilers misplace
 * one now and then. After an edit only the later ones are off, so a short run counts too. */
#define MISFITS_PER_100 2
#define MAX_MISFITS_IN_64 5

enum field {
    COLUMN,
    FILE_INDEX,
    SOURCE_LINE,
    SOURCE_COLUMN,
    NAME_INDEX,
    FIELD_COUNT
};

struct reader {
    const struct script_text *script;
    const char *base;
    VEC(struct script_line {
        uint32_t start;
        uint32_t len;
    }) lines;
    struct segments *out;
    size_t misfits;
    uint64_t recent_misfits; /* a bit for each of the last segments */
};

static void find_lines(struct reader *reader)
{
    const struct script_text *script = reader->script;
    uint32_t start = script_at(script, 0) == 0xfeff;

    for (uint32_t at = start; at <= script->len; at++) {
        if (at < script->len && !script_is_line_end(script_at(script, at)))
            continue;
        VEC_PUSH(&reader->lines, {start, at - start});
        at += script_has_at(script, at, "\r\n");
        start = at + 1;
    }
}

static uint32_t add_text(struct reader *reader, const char *text)
{
    AUTO_FREE char *cut = text_to_utf8(text, strnlen(text, MAX_TEXT_BYTES));

    return *cut ? intern_add(&reader->out->texts, cut, strlen(cut) + 1) : SEGMENT_NONE;
}

static const char *text_of(const json_t *string)
{
    return json_string_value(string) ?: "";
}

static uint32_t add_file(struct reader *reader, const char *root, const char *source)
{
    bool is_rooted = *root && *source != '/' && !url_is_absolute(source);
    bool lacks_slash = is_rooted && root[strlen(root) - 1] != '/';
    AUTO_FREE char *url = xasprintf("%.*s%s%.*s", is_rooted ? MAX_TEXT_BYTES : 0, root,
                                    lacks_slash ? "/" : "", MAX_TEXT_BYTES, source);
    AUTO_FREE char *path =
        url_is_absolute(url) ? url_to_path(reader->base, url) : url_join_paths(reader->base, url);

    return *source ? add_text(reader, path ?: url) : SEGMENT_NONE;
}

/* Adds the next number of `*text` to `*sum`. Each digit has five bits and one for "more follow",
 * and the lowest bit of all is the sign. */
static bool add_number(const char **text, int64_t *sum)
{
    uint64_t number = 0;

    for (int shift = 0, digit; shift < MAX_NUMBER_BITS; shift += 5) {
        digit = url_base64_digit(**text);
        if (digit < 0)
            return false;
        ++*text;
        number |= (uint64_t)(digit & 31) << shift;
        if (!(digit & 32)) {
            *sum += number & 1 ? -(int64_t)(number >> 1) : (int64_t)(number >> 1);
            return *sum >= 0 && *sum < INT32_MAX;
        }
    }
    return false;
}

static bool splits_word(const struct reader *reader, const struct segment *segment)
{
    const struct segments *out = reader->out;
    const struct segment *last = out->list.len ? &out->list.items[out->list.len - 1] : NULL;

    /* Some tools map every character. */
    if (last && last->position + 1 == segment->position && last->column + 1 == segment->column)
        return false;
    return script_is_in_word(script_at(reader->script, segment->position)) &&
           script_is_in_word(script_at(reader->script, (size_t)segment->position - 1));
}

static struct error *add_segment(struct reader *reader, uint64_t line, uint64_t column,
                                 struct segment segment)
{
    bool fits = line < reader->lines.len && column <= reader->lines.items[line].len;

    if (reader->out->list.len == MAX_SEGMENTS)
        return error_new("it has over %zu segments", MAX_SEGMENTS);
    if (fits) {
        segment.position = reader->lines.items[line].start + (uint32_t)column;
        fits = !splits_word(reader, &segment);
        VEC_PUSH(&reader->out->list, segment);
    }
    reader->misfits += !fits;
    reader->recent_misfits = reader->recent_misfits << 1 | !fits;
    if (__builtin_popcountll(reader->recent_misfits) > MAX_MISFITS_IN_64)
        return error_new(FOREIGN);
    return NULL;
}

static uint32_t text_at(const struct u64_list *texts, int64_t index)
{
    return (uint64_t)index < texts->len ? (uint32_t)texts->items[index] : SEGMENT_NONE;
}

/* The map's first line starts at `line` and `column` of the script. */
static struct error *read_mappings(struct reader *reader, const json_t *map, uint64_t line,
                                   uint64_t column)
{
    const char *text = json_string_value(json_object_get(map, "mappings"));
    AUTO_VEC struct u64_list files = {0};
    AUTO_VEC struct u64_list names = {0};
    int64_t fields[FIELD_COUNT] = {0};
    size_t index;
    json_t *item;

    if (!text)
        return error_new(MALFORMED);
    json_array_foreach(json_object_get(map, "sources"), index, item) VEC_PUSH(
        &files, add_file(reader, text_of(json_object_get(map, "sourceRoot")), text_of(item)));
    json_array_foreach(json_object_get(map, "names"), index, item)
        VEC_PUSH(&names, add_text(reader, text_of(item)));
    while (*text) {
        size_t count = 0;

        if (*text == ';') {
            line++;
            column = 0;
            fields[COLUMN] = 0;
        }
        if (*text == ';' || *text == ',') {
            text++;
            continue;
        }
        for (; *text && *text != ';' && *text != ','; count++) {
            if (count == FIELD_COUNT || !add_number(&text, &fields[count]))
                return error_new(MALFORMED);
        }
        if (count != 1 && count < NAME_INDEX)
            return error_new(MALFORMED);

        struct segment segment = {
            .file = count > 1 ? text_at(&files, fields[FILE_INDEX]) : SEGMENT_NONE,
            .line = (uint32_t)fields[SOURCE_LINE],
            .column = (uint32_t)fields[SOURCE_COLUMN],
            .name = count > NAME_INDEX ? text_at(&names, fields[NAME_INDEX]) : SEGMENT_NONE,
        };

        TRY(add_segment(reader, line, column + (uint64_t)fields[COLUMN], segment));
    }
    return NULL;
}

static uint32_t section_offset(const json_t *section, const char *key)
{
    return (uint32_t)json_integer_value(json_object_get(json_object_get(section, "offset"), key));
}

static struct error *read_map(struct reader *reader, const json_t *map)
{
    const json_t *sections = json_object_get(map, "sections");
    const char *map_id = json_string_value(json_object_get(map, "debugId"));
    AUTO_FREE char *script_id = map_id ? script_comment_value(reader->script, "debugId=") : NULL;
    size_t index;
    json_t *section;

    if (json_integer_value(json_object_get(map, "version")) != 3)
        return error_new(MALFORMED);
    if (script_id && strcasecmp(script_id, map_id) != 0)
        return error_new(FOREIGN);
    if (!sections)
        TRY(read_mappings(reader, map, 0, 0));
    json_array_foreach(sections, index, section)
        TRY(read_mappings(reader, json_object_get(section, "map"), section_offset(section, "line"),
                          section_offset(section, "column")));
    if (reader->misfits > 1 + reader->out->list.len * MISFITS_PER_100 / 100)
        return error_new(FOREIGN);
    return NULL;
}

/* 1 for "\ud800", 2 for "\udc00", and 0 for what is no escape of a surrogate. */
static int surrogate_half(const struct bytes *json, size_t at)
{
    if (at + 6 > json->len || strncasecmp((const char *)json->items + at, "\\ud", 3) != 0)
        return 0;

    int digit = json->items[at + 3] | 0x20;

    if (digit >= 'c' && digit <= 'f')
        return 2;
    return digit == '8' || digit == '9' || digit == 'a' || digit == 'b';
}

/* The text of a source may have half of a pair, which JSON allows and jansson does not. */
static void replace_lone_surrogates(struct bytes *json)
{
    for (size_t at = 0; at < json->len; at++) {
        if (json->items[at] != '\\')
            continue;
        if (surrogate_half(json, at) == 1 && surrogate_half(json, at + 6) == 2)
            at += 6;
        else if (surrogate_half(json, at))
            memcpy(json->items + at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
        at++;
    }
}

static int compare_segments(const void *left, const void *right)
{
    return COMPARE(((const struct segment *)left)->position,
                   ((const struct segment *)right)->position);
}

struct error *segments_read(struct bytes *json, const struct script_text *script, const char *base,
                            struct segments *out)
{
    /* A byte order mark may come first, and a line that keeps browsers from running the map. */
    const uint8_t *start = json->len ? memchr(json->items, '{', json->len) : NULL;

    if (!start)
        return error_new(MALFORMED);
    replace_lone_surrogates(json);

    json_auto_t *map = json_loadb((const char *)start, json->len - (size_t)(start - json->items),
                                  JSON_ALLOW_NUL, NULL);
    struct reader reader = {.script = script, .base = base, .out = out};

    VEC_FREE(json);
    find_lines(&reader);

    struct error *error = read_map(&reader, map);

    VEC_FREE(&reader.lines);
    VEC_SORT(&out->list, compare_segments);
    return error;
}

void segments_free(struct segments *segments)
{
    VEC_FREE(&segments->list);
    intern_free(&segments->texts);
}

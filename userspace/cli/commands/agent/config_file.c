/* It reads events, not a tree, so that deep nesting and aliases are refused as they are met. */
#include "cli/commands/agent/config_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/file.h"

struct reader {
    const char *path;
    struct bytes text;
    yaml_parser_t parser;
    yaml_event_t event;
};

static void reader_free(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    VEC_FREE(&reader->text);
}

static size_t line_of(const struct reader *reader)
{
    return reader->event.start_mark.line + 1;
}

/* A tab, and the no-break space that comes with text from a web page, look like the spaces that
 * YAML wants. Returns NULL where the line has neither. */
static struct error *false_space(const struct reader *reader, size_t line)
{
    const uint8_t *text = reader->text.items;
    bool in_indent = true;

    for (size_t i = 0, at_line = 1; i < reader->text.len && at_line <= line; i++) {
        if (at_line == line && in_indent && text[i] == '\t')
            return error_new("%s:%zu: not valid YAML: indent with spaces, not with a tab",
                             reader->path, line);
        if (at_line == line && i && text[i - 1] == 0xc2 && text[i] == 0xa0)
            return error_new("%s:%zu: not valid YAML: replace its no-break space with a plain one",
                             reader->path, line);
        in_indent = text[i] == '\n' || (in_indent && text[i] == ' ');
        at_line += text[i] == '\n';
    }
    return NULL;
}

static struct error *refuse(const struct reader *reader, const char *cause)
{
    return error_new("%s:%zu: %s", reader->path, line_of(reader), cause);
}

static struct error *syntax_error(const struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    size_t line = parser->problem_mark.line + 1;

    /* A fault in the encoding comes with only an offset. */
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++)
        line += i < reader->text.len && reader->text.items[i] == '\n';
    TRY(false_space(reader, line));
    if (parser->context)
        TRY(false_space(reader, parser->context_mark.line + 1));
    if (parser->context && parser->context_mark.line + 1 != line)
        return error_new("%s:%zu: not valid YAML: %s, %s from line %zu", reader->path, line,
                         problem, parser->context, parser->context_mark.line + 1);
    return error_new("%s:%zu: not valid YAML: %s", reader->path, line, problem);
}

static struct error *advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return syntax_error(reader);
    if (reader->event.type == YAML_ALIAS_EVENT)
        return refuse(reader, "aliases are not supported: write the value out");
    return NULL;
}

static bool is_null(const yaml_event_t *event)
{
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;

    const char *text = (const char *)event->data.scalar.value;

    return !*text || !strcmp(text, "~") || !strcasecmp(text, "null");
}

static struct error *copy_scalar(const struct reader *reader, char **out)
{
    const yaml_event_t *event = &reader->event;

    if (event->type != YAML_SCALAR_EVENT)
        return refuse(reader, "expected one value, not a list or a map: quote it if it holds ': '");
    if (memchr(event->data.scalar.value, 0, event->data.scalar.length))
        return refuse(reader, "a value cannot hold a NUL");
    *out = xstrdup((const char *)event->data.scalar.value);
    return NULL;
}

static struct error *read_item(struct reader *reader, struct config_entry *entry)
{
    VEC_PUSH(&entry->items, (struct config_item){.line = line_of(reader)});

    struct config_item *item = &entry->items.items[entry->items.len - 1];

    if (entry->shape == CONFIG_MAP) {
        TRY(copy_scalar(reader, &item->name));
        TRY(advance(reader));
    }
    if (!is_null(&reader->event))
        return copy_scalar(reader, &item->value);
    item->value = xstrdup("");
    return NULL;
}

static struct error *read_entry(struct reader *reader, struct config_entry *entry)
{
    TRY(copy_scalar(reader, &entry->key));
    TRY(advance(reader));
    if (reader->event.type == YAML_SCALAR_EVENT)
        return is_null(&reader->event) ? NULL : read_item(reader, entry);
    entry->shape = reader->event.type == YAML_MAPPING_START_EVENT ? CONFIG_MAP : CONFIG_LIST;
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_MAPPING_END_EVENT ||
            reader->event.type == YAML_SEQUENCE_END_EVENT)
            return NULL;
        TRY(read_item(reader, entry));
    }
}

static struct error *read_document(struct reader *reader, struct config_file *out)
{
    TRY(advance(reader));
    if (is_null(&reader->event))
        return NULL;
    if (reader->event.type != YAML_MAPPING_START_EVENT) {
        TRY(false_space(reader, line_of(reader)));
        return refuse(reader, "expected lines of the form 'key: value'");
    }
    if (out->entries.len)
        return refuse(reader, "a second document begins: remove the '---'");
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return NULL;
        VEC_PUSH(&out->entries, (struct config_entry){.line = line_of(reader)});
        TRY(read_entry(reader, &out->entries.items[out->entries.len - 1]));
    }
}

struct error *config_file_read(const char *path, struct config_file *out)
{
    AUTO(reader_free) struct reader reader = {.path = path};
    AUTO_FD int fd = file_open_regular(AT_FDCWD, path);

    if (fd < 0)
        return error_errno(errno, "cannot open the config file %s", path);
    TRY_CONTEXT(fd_read_all(fd, CONFIG_FILE_MAX_BYTES, &reader.text), "%s", path);
    if (!yaml_parser_initialize(&reader.parser))
        return error_errno(ENOMEM, "%s", path);
    yaml_parser_set_input_string(&reader.parser, reader.text.items, reader.text.len);
    while (reader.event.type != YAML_STREAM_END_EVENT) {
        TRY(advance(&reader));
        if (reader.event.type == YAML_DOCUMENT_START_EVENT)
            TRY(read_document(&reader, out));
    }
    return NULL;
}

void config_file_free(struct config_file *file)
{
    VEC_FOR_EACH(entry, &file->entries) {
        VEC_FOR_EACH(item, &entry->items) {
            free(item->name);
            free(item->value);
        }
        VEC_FREE(&entry->items);
        free(entry->key);
    }
    VEC_FREE(&file->entries);
}

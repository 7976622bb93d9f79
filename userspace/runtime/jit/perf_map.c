/* perf maps: lines of "START SIZE NAME", with both numbers in hex. */
#include <ctype.h>
#include <string.h>

#include "base/hash.h"
#include "runtime/jit/code_file.h"

struct map_line {
    uint64_t start;
    uint64_t len;
    struct span name;
};

static void skip(struct span *text, size_t len)
{
    text->data += len;
    text->len -= len;
}

static bool skip_prefix(struct span *text, const char *prefix)
{
    bool has_prefix = text->len >= strlen(prefix) && !memcmp(text->data, prefix, strlen(prefix));

    if (has_prefix)
        skip(text, strlen(prefix));
    return has_prefix;
}

static bool skip_blanks(struct span *text)
{
    size_t len = text->len;

    while (text->len && isblank(*text->data))
        skip(text, 1);
    return text->len < len;
}

/* Takes the blanks after the number too. */
static bool take_hex(struct span *text, uint64_t *value)
{
    if (!skip_prefix(text, "0x"))
        skip_prefix(text, "0X");
    for (*value = 0; text->len && isxdigit(*text->data) && !(*value >> 60); skip(text, 1)) {
        unsigned digit = *text->data;

        *value = *value << 4 | (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return skip_blanks(text);
}

static struct span trim(struct span text)
{
    skip_blanks(&text);
    while (text.len && isspace(text.data[text.len - 1]))
        text.len--;
    return text;
}

static bool parse_line(struct span text, struct map_line *line)
{
    line->name = trim(text);
    return text.len < CODE_NAME_MAX_BYTES && take_hex(&line->name, &line->start) &&
           take_hex(&line->name, &line->len) && line->len <= UINT32_MAX && *line->name.data;
}

static uint32_t digest_name(const struct map_line *line)
{
    return (uint32_t)hash_bytes(line->name.data, line->name.len);
}

static void warn_of_bad_line(struct code_file *file)
{
    code_file_warn(file, "skipping lines that are not \"START SIZE NAME\", or longer than 8 KiB");
}

static void add_line(struct code_file *file, struct span text, uint64_t offset)
{
    struct map_line line;

    if (!parse_line(text, &line)) {
        if (trim(text).len)
            warn_of_bad_line(file);
    } else if (line.len) {
        code_file_add(file, (struct code_body){.start = line.start,
                                               .len = (uint32_t)line.len,
                                               .born_ns = file->reading.caught_up_ns,
                                               .record = (uint32_t)offset,
                                               .name_digest = digest_name(&line)});
    }
}

static uint64_t scan(struct code_file *file, struct span bytes)
{
    struct code_reading *reading = &file->reading;
    size_t done = 0;

    for (const uint8_t *end; (end = memchr(bytes.data + done, '\n', bytes.len - done));) {
        struct span text = {bytes.data + done, (size_t)(end - bytes.data) - done};

        if (!reading->is_inside_line)
            add_line(file, text, reading->position + done);
        reading->is_inside_line = false;
        done += text.len + 1;
    }
    if (bytes.len - done < CODE_NAME_MAX_BYTES)
        return done;
    warn_of_bad_line(file);
    reading->is_inside_line = true;
    return bytes.len;
}

static bool describe(const struct code_file *file, const struct code_body *body, uint64_t address,
                     struct jit_name *out)
{
    uint8_t buffer[CODE_NAME_MAX_BYTES];
    struct span text = code_file_read(file, body->record, buffer, sizeof(buffer));
    const uint8_t *end = memchr(text.data, '\n', text.len);
    struct map_line line;

    (void)address;
    /* The file may have been written anew since it was indexed. */
    if (!end || !parse_line((struct span){buffer, (size_t)(end - buffer)}, &line) ||
        line.start != body->start || line.len != body->len ||
        digest_name(&line) != body->name_digest)
        return false;
    buffer[line.name.data + line.name.len - buffer] = '\0';
    jit_name_parse((const char *)line.name.data, out);
    return true;
}

const struct code_format perf_map_format = {scan, describe, .can_start_anywhere = true,
                                            .has_name_digests = true};

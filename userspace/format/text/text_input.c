#include "format/text/text_input.h"

#include <sys/param.h>

#include "base/text.h"

#define SNIFF_BYTES 64

/* `high` is the place of a unit's high byte. */
static uint32_t unit_at(struct span text, size_t at, size_t high)
{
    return (uint32_t)text.data[at + high] << 8 | text.data[at + !high];
}

static bool is_utf16(struct span text, size_t high)
{
    if (text.len < 2)
        return false;
    if (unit_at(text, 0, high) == 0xfeff)
        return true;

    size_t units = MIN(text.len, SNIFF_BYTES) / 2, ascii = 0;

    for (size_t i = 0; i < units; i++) {
        if (unit_at(text, 2 * i, high) < '\t')
            return false;
        ascii += unit_at(text, 2 * i, high) < 0x80;
    }
    return units >= strlen("a 1") && ascii > units * 3 / 4;
}

/* iconv would need a module of the C library that small images leave out. */
static struct error *decode_utf16(struct bytes *content, size_t high)
{
    struct span text = bytes_span(content);
    struct bytes plain = {0};

    if (text.len % 2)
        return error_new("the UTF-16 text is cut short at byte %zu", text.len);
    for (size_t at = 0; at < text.len; at += 2) {
        uint32_t character = unit_at(text, at, high);
        uint32_t next = at + 2 < text.len ? unit_at(text, at + 2, high) : 0;
        uint8_t encoded[4];

        if (text_join_surrogates(&character, next))
            at += 2;

        size_t len = text_encode_utf8(character, encoded);

        VEC_APPEND(&plain, encoded, len);
    }
    VEC_FREE(content);
    *content = plain;
    return NULL;
}

struct error *text_input_normalize(struct bytes *content)
{
    if (is_utf16(bytes_span(content), 1))
        TRY(decode_utf16(content, 1));
    else if (is_utf16(bytes_span(content), 0))
        TRY(decode_utf16(content, 0));
    if (!content->len || memchr(content->items, '\n', content->len) ||
        memchr(content->items, 0, content->len))
        return NULL;
    VEC_FOR_EACH(byte, content) {
        if (*byte == '\r')
            *byte = '\n';
    }
    return NULL;
}

bool text_lines_next(struct text_lines *lines, struct span *out)
{
    while (lines->rest.len) {
        const uint8_t *end = lines->rest.data + lines->rest.len;
        const uint8_t *newline = memchr(lines->rest.data, '\n', lines->rest.len);
        struct span line = span_between(lines->rest.data, newline ? newline : end);

        lines->rest = span_between(newline ? newline + 1 : end, end);
        lines->number++;
        while (span_cut_prefix(&line, BYTE_ORDER_MARK)) {
        }
        if (!newline)
            span_cut_suffix(&line, "\x1a"); /* how DOS tools end a file */
        span_cut_suffix(&line, "\r");
        *out = span_trimmed(line);
        lines->whole = line;
        lines->is_indented = out->data != line.data;
        if (out->len && (out->data[0] != '#' || lines->keeps_comments))
            return true;
    }
    return false;
}

struct error *text_input_add_name(struct profile *profile, struct span name, uint32_t *out)
{
    if (name.len > TEXT_MAX_NAME_BYTES)
        return error_new("a name is longer than the limit of %zu KiB", TEXT_MAX_NAME_BYTES / KIB);

    AUTO_FREE char *text = text_to_utf8((const char *)name.data, name.len);

    *out = profile_add_string(profile, text);
    return NULL;
}

struct error *text_input_add_line(struct profile *profile, struct span name,
                                  struct text_location_lines *lines)
{
    struct profile_function function = {0};

    if (lines->len == TEXT_MAX_FRAMES)
        return error_new("more than the limit of %d frames", TEXT_MAX_FRAMES);
    TRY(text_input_add_name(profile, name.len ? name : span_of_text(FRAME_NAME_UNKNOWN),
                            &function.name));
    VEC_PUSH(lines, {.function = profile_add_function(profile, &function)});
    return NULL;
}

struct span span_cut_first_word(struct span *text)
{
    struct span word = {text->data, 0};

    if (!text->len)
        return word;
    while (word.len < text->len && !text_is_space(text->data[word.len]))
        word.len++;
    *text = span_trimmed((struct span){text->data + word.len, text->len - word.len});
    return word;
}

struct span span_cut_last_word(struct span *text)
{
    if (!text->len)
        return *text;

    const uint8_t *end = text->data + text->len, *start = end;

    while (start > text->data && !text_is_space(start[-1]))
        start--;
    *text = span_trimmed(span_between(text->data, start));
    return span_between(start, end);
}

bool text_input_decimal(struct span text, struct text_decimal *out)
{
    int64_t sign = span_cut_prefix(&text, "-") ? -1 : 1;
    size_t at = 0, digits = 0;

    *out = (struct text_decimal){0};
    for (; at < text.len && text_is_digit(text.data[at]); at++, digits++) {
        if (__builtin_mul_overflow(out->whole, 10, &out->whole) ||
            __builtin_add_overflow(out->whole, text.data[at] - '0', &out->whole)) {
            out->whole = INT64_MAX;
            out->is_too_large = true;
        }
    }
    if (at < text.len && text.data[at] == '.') {
        at++;
        for (int64_t place = 100000000; at < text.len && text_is_digit(text.data[at]);
             at++, digits++, place /= 10)
            out->billionths += place * (text.data[at] - '0');
    }
    out->whole *= sign;
    out->billionths *= sign;
    return digits && at == text.len;
}

#include "format/text/text_input.h"

#include <errno.h>
#include <iconv.h>

#include "base/text.h"

/* iconv takes the byte order from the mark. */
static struct error *decode_utf16(struct bytes *content)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    AUTO_BYTES struct bytes plain = {0};

    if (converter == (iconv_t)-1)
        return error_errno(errno, "the C library cannot convert UTF-16, so save it as UTF-8");
    VEC_RESERVE(&plain, content->len / 2 * 3); /* a unit becomes three bytes at most */

    char *from = (char *)content->items, *to = (char *)plain.items;
    size_t left = content->len, room = plain.capacity;
    int errnum = iconv(converter, &from, &left, &to, &room) == (size_t)-1 ? errno : 0;

    iconv_close(converter);
    if (errnum)
        return error_new("the UTF-16 text is %s at byte %zu",
                         errnum == EINVAL ? "cut short" : "not valid", content->len - left);
    plain.len = plain.capacity - room;
    VEC_FREE(content);
    *content = plain;
    plain = (struct bytes){0};
    return NULL;
}

struct error *text_input_normalize(struct bytes *content)
{
    struct span start = bytes_span(content);

    if (span_cut_prefix(&start, "\xff\xfe") || span_cut_prefix(&start, "\xfe\xff"))
        TRY(decode_utf16(content));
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
        while (span_cut_prefix(&line, BYTE_ORDER_MARK)) { /* `cat` leaves one for each file */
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

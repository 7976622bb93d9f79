/* What the readers of text formats share: encodings, lines, numbers and names. */
#pragma once

#include <string.h>

#include "base/bytes.h"
#include "profile/profile.h"

#define TEXT_MAX_FRAMES 65536 /* in a stack */
#define TEXT_MAX_NAME_BYTES (64 * KIB)

/* Turns text that starts with UTF-16's byte order mark into UTF-8, and lines that end in a lone CR
 * into ordinary ones. Leaves any other `content` alone. */
MUST_USE struct error *text_input_normalize(struct bytes *content);

struct text_lines {
    struct span rest;
    bool keeps_comments;

    /* These describe the line that was returned last. */
    size_t number;     /* from 1 */
    struct span whole; /* with the white space around it */
    bool is_indented;
};

/* The next line that is neither blank nor a comment, with no BOM and no white space around it. */
bool text_lines_next(struct text_lines *lines, struct span *out);

/* Adds `name`, which has no NUL at its end, to the profile's strings. Fails if it is too long. */
MUST_USE struct error *text_input_add_name(struct profile *profile, struct span name,
                                           uint32_t *out);

/* Appends a line that has only a function's name to `lines`. */
struct text_location_lines {
    struct profile_line *items;
    size_t len;
    size_t capacity;
};
MUST_USE struct error *text_input_add_line(struct profile *profile, struct span name,
                                           struct text_location_lines *lines);

static inline bool text_is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

static inline bool text_is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static inline struct span span_of_text(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}

static inline struct span span_between(const uint8_t *start, const uint8_t *end)
{
    return (struct span){start, (size_t)(end - start)};
}

static inline struct span span_trimmed(struct span text)
{
    for (; text.len && text_is_space(text.data[0]); text.len--)
        text.data++;
    while (text.len && text_is_space(text.data[text.len - 1]))
        text.len--;
    return text;
}

/* These two shorten `text` where they return true. */
static inline bool span_cut_prefix(struct span *text, const char *prefix)
{
    size_t len = strlen(prefix);

    if (text->len < len || memcmp(text->data, prefix, len) != 0)
        return false;
    *text = (struct span){text->data + len, text->len - len};
    return true;
}

static inline bool span_cut_suffix(struct span *text, const char *suffix)
{
    size_t len = strlen(suffix);

    if (text->len < len || memcmp(text->data + text->len - len, suffix, len) != 0)
        return false;
    text->len -= len;
    return true;
}

static inline bool span_is(struct span text, const char *expected)
{
    return span_cut_prefix(&text, expected) && !text.len;
}

/* These two take a word off one end of trimmed `text`, which stays trimmed. */
struct span span_cut_first_word(struct span *text);
struct span span_cut_last_word(struct span *text);

struct text_decimal {
    int64_t whole;      /* stops at INT64_MAX */
    int64_t billionths; /* both have the number's sign */
    bool is_too_large;
};

/* Reads all of `text` as digits with an optional sign and fraction. */
bool text_input_decimal(struct span text, struct text_decimal *out);

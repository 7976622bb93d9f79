#include "format/perf_line.h"

#include <ctype.h>

#include "base/clock.h"

#define MAX_SECONDS (INT64_MAX / (int64_t)NS_PER_SECOND - 1)

static bool parse_integer(struct span word, int64_t *out)
{
    struct text_decimal number;

    if (!text_input_decimal(word, &number) || number.is_too_large ||
        memchr(word.data, '.', word.len))
        return false;
    *out = number.whole;
    return true;
}

static bool parse_ids(struct span word, struct perf_header *out)
{
    const uint8_t *slash = memchr(word.data, '/', word.len);

    if (slash)
        return parse_integer(span_between(word.data, slash), &out->pid) &&
               parse_integer(span_between(slash + 1, word.data + word.len), &out->tid);
    return parse_integer(word, &out->tid) && parse_integer(word, &out->pid);
}

/* From the right, since a name may hold spaces and numbers. */
static bool parse_task(struct span text, struct perf_header *out)
{
    struct span word = span_cut_last_word(&text);
    int64_t cpu = 0;

    if (span_cut_prefix(&word, "[")) {
        if (!span_cut_suffix(&word, "]") || !parse_integer(word, &cpu))
            return false;
        word = span_cut_last_word(&text);
    }
    out->cpu = cpu < 0 ? 0 : (uint32_t)cpu;
    out->comm = text;
    return parse_ids(word, out);
}

static void parse_after_time(struct span text, struct perf_header *out)
{
    struct span rest = text, word = span_cut_first_word(&rest);

    out->has_period = parse_integer(word, &out->period) && out->period >= 0;
    if (out->has_period) {
        text = rest;
        word = span_cut_first_word(&rest);
    }
    if (span_cut_suffix(&word, ":")) {
        out->event = word;
        text = rest;
    }
    out->rest = text;
}

static bool parse_timed(struct span line, struct perf_header *out)
{
    for (struct span rest = line; rest.len;) {
        struct span word = span_cut_first_word(&rest);
        struct text_decimal time;

        if (!span_cut_suffix(&word, ":") || !text_input_decimal(word, &time) ||
            !memchr(word.data, '.', word.len) || word.data[0] == '-' || time.whole > MAX_SECONDS ||
            !parse_task(span_trimmed(span_between(line.data, word.data)), out))
            continue;
        out->has_time = true;
        out->time_ns = (uint64_t)time.whole * NS_PER_SECOND + (uint64_t)time.billionths;
        parse_after_time(rest, out);
        return true;
    }
    return false;
}

static bool parse_untimed(struct span line, struct perf_header *out)
{
    out->event = span_cut_last_word(&line);
    if (!span_cut_suffix(&out->event, ":") || !out->event.len || text_is_digit(out->event.data[0]))
        return false;

    struct span task = line;

    out->has_period = parse_integer(span_cut_last_word(&task), &out->period) && out->period >= 0 &&
                      parse_task(task, out) && out->comm.len;
    return out->has_period || parse_task(line, out);
}

bool perf_header_parse(struct span line, struct perf_header *out)
{
    *out = (struct perf_header){0};
    return parse_timed(line, out) || parse_untimed(line, out);
}

static bool parse_hex(struct span word, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < word.len; i++) {
        uint8_t digit = word.data[i];

        if (!isxdigit(digit))
            return false;
        *out =
            *out << 4 | (uint64_t)(text_is_digit(digit) ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return word.len && word.len <= 2 * sizeof(*out);
}

/* A module may hold brackets itself: "(/bin/app (deleted))". */
static struct span cut_module(struct span *text)
{
    size_t depth = 0;

    for (size_t at = text->len; at-- && text->data[text->len - 1] == ')';) {
        depth += text->data[at] == ')';
        if (text->data[at] != '(' || --depth)
            continue;
        if (at && !text_is_space(text->data[at - 1]))
            break;

        struct span module = {text->data + at + 1, text->len - at - 2};

        *text = span_trimmed((struct span){text->data, at});
        span_cut_suffix(&module, " (deleted)");
        return module;
    }
    return (struct span){text->data, 0};
}

bool perf_frame_parse(struct span line, struct perf_frame *out)
{
    if (!parse_hex(span_cut_first_word(&line), &out->address))
        return false;
    out->module = cut_module(&line);
    out->symbol = line;
    while (line.len && isxdigit(line.data[line.len - 1]))
        line.len--;
    if (span_cut_suffix(&line, "+0x"))
        out->symbol = line;
    return true;
}

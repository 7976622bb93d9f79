/* A location is a frame with the inlined frames that follow it, and is looked up by its text.
 * Most files are sorted, so a line first takes over the locations that it shares with the last. */
#include "format/text/folded_reader.h"

#include <sys/param.h>

#include "format/text/perf_script_reader.h"
#include "format/text/text_input.h"

#define BILLION 1000000000
#define INLINED_SUFFIX "_[i]"

static const struct {
    int64_t scale;
    const char *name;
} units[] = {{1, "count"}, {1000, "thousandths"}, {1000000, "millionths"}};

struct step {
    size_t end; /* of its text in the line */
    uint32_t location;
};

struct reader {
    struct profile *profile;
    struct intern texts; /* numbered as the locations */
    uint32_t mappings[FRAME_MARKER + 1];
    size_t unit;
    bool has_one_column;
    struct span previous;
    VEC(struct step) steps; /* root first */
    VEC(uint32_t) stack;
    struct text_location_lines lines;
};

static uint32_t mapping_of(struct reader *reader, enum frame_kind kind)
{
    if (!reader->mappings[kind] && (kind == FRAME_KERNEL || kind == FRAME_JIT)) {
        const char *path = kind == FRAME_KERNEL ? KERNEL_MAPPING_NAME : ANONYMOUS_MAPPING_NAME;
        struct profile_mapping mapping = {.path = profile_add_string(reader->profile, path),
                                          .has_functions = true};

        reader->mappings[kind] = profile_add_mapping(reader->profile, &mapping);
    }
    return reader->mappings[kind];
}

static enum frame_kind cut_kind(struct span *name)
{
    if (span_cut_suffix(name, "_[k]"))
        return FRAME_KERNEL;
    if (span_cut_suffix(name, "_[j]"))
        return FRAME_JIT;
    if (span_is(*name, FRAME_NAME_TRUNCATED) || span_is(*name, FRAME_NAME_LOST))
        return FRAME_MARKER;
    return FRAME_NATIVE;
}

static struct error *add_location(struct reader *reader, struct span text)
{
    enum frame_kind kind = FRAME_NATIVE;
    const uint8_t *separator;

    reader->lines.len = 0;
    do {
        separator = memrchr(text.data, ';', text.len);

        struct span name =
            span_between(separator ? separator + 1 : text.data, text.data + text.len);

        span_cut_suffix(&name, INLINED_SUFFIX);
        kind = cut_kind(&name);
        TRY(text_input_add_line(reader->profile, name, &reader->lines));
        text.len = separator ? (size_t)(separator - text.data) : 0;
    } while (separator);

    uint32_t location = profile_add_location(reader->profile, mapping_of(reader, kind), 0, kind);

    profile_set_lines(reader->profile, location, reader->lines.items, reader->lines.len);
    return NULL;
}

static size_t shared_len(struct span a, struct span b)
{
    size_t len = MIN(a.len, b.len), at = 0;

    while (at + sizeof(uint64_t) <= len && !memcmp(a.data + at, b.data + at, sizeof(uint64_t)))
        at += sizeof(uint64_t);
    while (at < len && a.data[at] == b.data[at])
        at++;
    return at;
}

static size_t frame_end(struct span frames, size_t start)
{
    const uint8_t *separator = memchr(frames.data + start, ';', frames.len - start);

    return separator ? (size_t)(separator - frames.data) : frames.len;
}

static bool is_inlined(struct span frames, size_t end)
{
    return span_cut_suffix(&(struct span){frames.data, end}, INLINED_SUFFIX);
}

static struct error *read_frames(struct reader *reader, struct span frames)
{
    size_t shared = shared_len(frames, reader->previous), kept = 0;

    /* The last shared one is read again, since inlined frames may follow it now. */
    while (kept + 1 < reader->steps.len && reader->steps.items[kept + 1].end < shared)
        kept++;
    reader->steps.len = kept;
    reader->previous = frames;

    size_t start = kept ? reader->steps.items[kept - 1].end + 1 : 0;

    for (size_t end = frame_end(frames, start), next = 0;; end = next) {
        if (end < frames.len && is_inlined(frames, next = frame_end(frames, end + 1)))
            continue;

        struct span text = {frames.data + start, end - start};
        uint32_t location = intern_add(&reader->texts, text.data, text.len);

        if (location == reader->profile->locations.len)
            TRY(add_location(reader, text));
        if (reader->steps.len == TEXT_MAX_FRAMES)
            return error_new("more than the limit of %d frames", TEXT_MAX_FRAMES);
        VEC_PUSH(&reader->steps, {end, location});
        if (end == frames.len)
            return NULL;
        start = end + 1;
    }
}

static struct error *too_large(void)
{
    return error_new("a count is too large for 64 bits");
}

static struct error *scale_count(struct reader *reader, struct text_decimal count, int64_t *out)
{
    while (count.billionths % (BILLION / units[reader->unit].scale) &&
           reader->unit + 1 < ARRAY_LEN(units)) {
        reader->unit++;
        VEC_FOR_EACH(value, &reader->profile->values) {
            if (__builtin_mul_overflow(*value, units[1].scale, value))
                return too_large();
        }
    }

    int64_t step = BILLION / units[reader->unit].scale;
    int64_t fraction = (count.billionths + (count.billionths < 0 ? -step : step) / 2) / step;

    if (count.is_too_large || __builtin_mul_overflow(count.whole, units[reader->unit].scale, out) ||
        __builtin_add_overflow(*out, fraction, out))
        return too_large();
    return NULL;
}

static bool cut_count(struct span *line, struct text_decimal *count)
{
    return text_input_decimal(span_cut_last_word(line), count);
}

static struct error *read_line(struct reader *reader, struct span line, bool is_indented)
{
    struct text_decimal count;
    int64_t value = 0;

    /* Samples that have no stack are written as a space and a count. */
    if (!cut_count(&line, &count) || (!line.len && !is_indented))
        return error_new("it does not end in a space and a count, such as 12 or 0.5");
    TRY(scale_count(reader, count, &value));
    TRY(read_frames(reader, line));
    if (!reader->has_one_column)
        reader->has_one_column = !cut_count(&line, &count) || !line.len;

    size_t depth = reader->steps.len;

    VEC_RESERVE(&reader->stack, depth);
    for (size_t i = 0; i < depth; i++)
        reader->stack.items[i] = reader->steps.items[depth - 1 - i].location;

    uint32_t stack = profile_add_stack(reader->profile, reader->stack.items, depth);

    if (value)
        profile_add_sample(reader->profile, (struct profile_sample){.stack = stack}, &value);
    return NULL;
}

static void reader_free(struct reader *reader)
{
    intern_free(&reader->texts);
    VEC_FREE(&reader->steps);
    VEC_FREE(&reader->stack);
    VEC_FREE(&reader->lines);
}

struct error *folded_read(struct span content, struct profile *profile)
{
    AUTO(reader_free) struct reader reader = {.profile = profile};
    struct text_lines lines = {.rest = content};

    VEC_PUSH(&profile->sample_types, {.type = profile_add_string(profile, "samples")});
    for (struct span line; text_lines_next(&lines, &line);)
        TRY_CONTEXT(read_line(&reader, line, lines.is_indented), "line %zu", lines.number);
    profile->sample_types.items[0].unit = profile_add_string(profile, units[reader.unit].name);
    if (reader.unit) {
        AUTO_FREE char *caveat =
            xasprintf("it has fractional counts, so all are given in %s", units[reader.unit].name);

        profile->caveat = profile_add_string(profile, caveat);
    } else if (reader.steps.len && !reader.has_one_column) {
        profile->caveat = profile_add_string(
            profile, "every line ends in two numbers, as in a difference of two profiles; the "
                     "first is read as part of the name");
    }
    return NULL;
}

bool folded_recognizes(struct span content)
{
    struct text_lines lines = {.rest = content};
    struct text_decimal count;
    struct span line;

    /* A tracepoint's header can end in a number too. */
    if (perf_script_recognizes(content))
        return false;
    /* A good second line shows that a bad first one is a fault, and not another format. */
    for (int tries = 0; tries < 2; tries++) {
        if (!text_lines_next(&lines, &line))
            return !tries;
        if (memchr(line.data, 0, line.len))
            return false;
        if (cut_count(&line, &count) &&
            (tries ? memchr(line.data, ';', line.len) != NULL : line.len || lines.is_indented))
            return true;
    }
    return false;
}

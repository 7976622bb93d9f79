/* A line of no known kind is an error, since it may be a damaged header or frame. There are three
 * places where perf prints free text: after a warning's first line, after a tracepoint's header,
 * and on the line that ends a call graph. */
#include "format/text/perf_scan.h"

#define LINES_TO_RECOGNIZE 2
#define MAX_LINES_OF_NOTICE 32
#define HEADER_RULE "# ========"
#define RECORD_PREFIX "PERF_RECORD_"

static const uint8_t *find(struct span text, const char *part)
{
    return memmem(text.data, text.len, part, strlen(part));
}

static bool starts_with(struct span text, const char *prefix)
{
    return span_cut_prefix(&text, prefix);
}

/* As perf itself prints it: a tab, and an address in 16 columns. */
static bool is_padded_frame(struct span line)
{
    struct perf_frame frame;

    return starts_with(line, "\t") && perf_frame_parse(line, &frame) &&
           perf_frame_find(line, &frame);
}

static bool is_before_frame(struct text_lines lines)
{
    struct span line;

    lines.keeps_comments = true;
    return text_lines_next(&lines, &line) && is_padded_frame(lines.whole);
}

static bool has_named_frame(struct span fields)
{
    struct perf_frame frame;

    return perf_frame_find(fields, &frame) && (frame.symbol.len || frame.module.len);
}

static struct perf_header parse_as_header(struct span line)
{
    struct perf_header header;

    return perf_header_parse_timed(line, &header) ? header : perf_header_parse_untimed(line);
}

/* Comments are passed over, but a thread's name may start with '#' too. */
static bool next_line(struct text_lines *lines)
{
    for (struct span line; text_lines_next(lines, &line);) {
        if (line.data[0] != '#')
            return true;
        if (starts_with(line, "# "))
            continue;

        struct perf_header header = parse_as_header(lines->whole);

        if (header.has_ids && (is_before_frame(*lines) ||
                               (lines->is_indented && (header.has_time || header.event.len))))
            return true;
    }
    return false;
}

/* `--header` prints the command line, which may hold line breaks, between two rules. */
static struct text_lines lines_after_header(struct span content)
{
    struct text_lines start = {.rest = content, .keeps_comments = true}, lines = start;
    struct perf_header header;
    struct span line;

    if (!text_lines_next(&lines, &line) || !span_is(line, HEADER_RULE))
        return start;
    while (text_lines_next(&lines, &line) && !is_padded_frame(lines.whole) &&
           (line.data[0] == '#' || !perf_header_parse_timed(lines.whole, &header))) {
        if (span_is(line, HEADER_RULE))
            return lines;
    }
    return start;
}

/* The lines of --show-*-events and of `-F +metric` start as a sample's header does. */
static bool is_other_record(struct span line, const struct perf_header *header)
{
    const uint8_t *record = find(line, RECORD_PREFIX);

    if (record && (!header->event.len || record <= header->event.data))
        return record == line.data || text_is_space(record[-1]);
    return find(line, "\tmetric:") && (!header->event.len || span_is(header->event, "metric"));
}

/* Without a call graph, perf pads a thread's name on the left, and ends each field in a space. That
 * alone tells `-F comm,tid` from a folded stack and its count. */
static bool is_padded_header(struct span line)
{
    const size_t comm_columns = 16;

    return line.len > comm_columns + 1 && line.data[0] == ' ' &&
           line.data[comm_columns - 1] != ' ' && line.data[comm_columns] == ' ' &&
           line.data[line.len - 1] == ' ';
}

static enum perf_style style_of(const struct text_lines *lines)
{
    struct span line = lines->whole;
    struct perf_header header = parse_as_header(line);

    if (is_padded_frame(line))
        return PERF_STYLE_BARE;

    /* Folded stacks must not pass. */
    bool is_plain = !memchr(header.comm.data, ';', header.comm.len);
    bool is_sure = is_before_frame(*lines) ||
                   (is_plain && (has_named_frame(header.rest) || is_padded_header(line)));
    bool is_likely = is_plain && header.has_ids;

    if (header.has_time)
        return is_sure || is_likely ? PERF_STYLE_TIMED : PERF_STYLE_NONE;
    if (!header.event.len)
        return is_sure ? PERF_STYLE_BARE : PERF_STYLE_NONE;
    if (span_trimmed(header.rest).len)
        is_likely &= perf_event_is_tracepoint(header.event) && !memchr(line.data, ';', line.len);
    return is_sure || is_likely ? PERF_STYLE_EVENT : PERF_STYLE_NONE;
}

static enum perf_style find_style(struct text_lines lines)
{
    for (int tries = LINES_TO_RECOGNIZE; tries && next_line(&lines); tries--) {
        struct span line = lines.whole;
        struct perf_header header = parse_as_header(line);

        if (!header.has_time && !memchr(line.data, ';', line.len) &&
            (is_other_record(line, &header) || perf_line_is_notice(line))) {
            tries = MAX_LINES_OF_NOTICE;
            continue;
        }

        enum perf_style style = style_of(&lines);

        if (style)
            return style;
    }
    return PERF_STYLE_NONE;
}

struct perf_scan perf_scan_start(struct span content)
{
    struct text_lines lines = lines_after_header(content);

    return (struct perf_scan){.lines = lines, .style = find_style(lines)};
}

static bool is_in_sample(const struct perf_scan *scan)
{
    return scan->place != PERF_AT_START && scan->place != PERF_AFTER_RECORD;
}

static bool is_last_line_cut(const struct perf_scan *scan)
{
    return !scan->lines.rest.len && scan->lines.rest.data[-1] != '\n';
}

static bool follows_blank_line(const struct perf_scan *scan)
{
    return scan->lines.number != scan->previous_line + 1;
}

/* Text that has been through an editor or a mail program may have lost its tabs. */
static bool parse_frame(const struct perf_scan *scan, struct perf_frame *out)
{
    struct span line = scan->lines.whole;

    if (!perf_frame_parse(line, out))
        return false;
    if (starts_with(line, "\t"))
        return !perf_line_is_extra(line) &&
               (!starts_with(line, "\t\t") || !scan->has_tabs || out->module.len);
    if (scan->style == PERF_STYLE_BARE || !is_in_sample(scan))
        return false;
    if (out->module.len)
        return true;
    /* A physical address looks like a frame with no name. */
    return scan->lines.is_indented && !scan->has_tabs &&
           (!scan->has_modules || has_named_frame(line) || is_last_line_cut(scan));
}

static struct error *take_frame(struct perf_scan *scan, struct perf_item *out)
{
    struct span line = scan->lines.whole;

    if (is_last_line_cut(scan) && scan->has_modules && !out->frame.module.len)
        return error_new("the file ends inside this frame, so it is cut short");
    if (scan->style == PERF_STYLE_BARE && scan->place != PERF_AFTER_HEADER) {
        /* One of the two must part the samples: headers or, where there are none, empty lines. */
        if (follows_blank_line(scan) && scan->has_adjacent_frames)
            return error_new("this call graph has no header, but an earlier one has");
        scan->has_adjacent_frames |= !follows_blank_line(scan);
    }
    scan->has_modules = out->frame.module.len != 0;
    scan->has_tabs = starts_with(line, "\t") && !starts_with(line, "\t\t");
    scan->place = PERF_AFTER_FRAME;
    out->kind = PERF_ITEM_FRAME;
    return NULL;
}

static void take_other_record(struct perf_scan *scan)
{
    struct span line = span_trimmed(scan->lines.whole);
    struct text_decimal count;

    if (find(line, RECORD_PREFIX "LOST") && text_input_decimal(span_cut_last_word(&line), &count) &&
        count.whole > 0)
        scan->lost_count = profile_value_add(scan->lost_count, count.whole);
    scan->place = PERF_AFTER_RECORD;
}

static struct error *take_header(struct perf_scan *scan, struct perf_item *out)
{
    const struct perf_header *header = &out->header;

    scan->is_in_notice = scan->is_headless = false;
    if (is_other_record(scan->lines.whole, header)) {
        take_other_record(scan);
        return NULL;
    }
    if (is_last_line_cut(scan) && !span_trimmed(header->rest).len)
        return error_new("the file ends before this sample's frames, so it is cut short");
    scan->has_ids = header->has_ids;
    scan->is_in_tracepoint = perf_event_is_tracepoint(header->event);
    scan->place = PERF_AFTER_HEADER;
    out->kind = PERF_ITEM_HEADER;
    return NULL;
}

static bool is_timed_header(const struct perf_scan *scan, struct perf_header *out)
{
    struct span line = scan->lines.whole;

    return !starts_with(line, "|") && memchr(line.data, ':', line.len) &&
           perf_header_parse_timed(line, out) &&
           (out->has_ids || (!scan->has_ids && scan->style == PERF_STYLE_TIMED));
}

static bool is_untimed_header(const struct perf_scan *scan, struct perf_header *out)
{
    struct span line = scan->lines.whole;
    bool is_indented = scan->lines.is_indented;

    if (starts_with(line, "\t") || (scan->style == PERF_STYLE_TIMED && is_indented) ||
        (!is_indented && perf_line_is_extra(line)))
        return false;
    *out = perf_header_parse_untimed(line);
    if (is_other_record(line, out))
        return true;
    /* perf ends a call graph with an empty line, or with a line of further fields. */
    if (is_indented && scan->place == PERF_AFTER_FRAME && !follows_blank_line(scan))
        return false;
    if (scan->style == PERF_STYLE_TIMED)
        return out->has_ids && out->event.len && is_before_frame(scan->lines);
    if (scan->style == PERF_STYLE_EVENT && !out->event.len)
        return false;
    if (has_named_frame(out->rest) || (out->has_ids && out->event.len))
        return true;
    if (perf_line_is_extra(line) || perf_line_is_notice(line))
        return false;
    return is_before_frame(scan->lines) || out->has_ids ||
           (!scan->is_in_notice && !scan->has_ids && (is_indented || span_cut_suffix(&line, " ")));
}

/* Returns whether the line is one that adds no header and no frame. */
static bool pass_over(struct perf_scan *scan, struct perf_item *out)
{
    struct span line = scan->lines.whole, text = span_trimmed(line);

    if (perf_line_is_notice(line)) {
        scan->is_in_notice = true;
        return true;
    }
    if (scan->place == PERF_AFTER_FRAME && scan->lines.is_indented &&
        (scan->has_tabs ? !starts_with(line, "\t") || starts_with(line, "\t\t")
                        : perf_line_is_extra(line) || perf_frame_parse(line, &out->frame))) {
        /* With `-F +srcline`, the mark moves from the frame's line to its source line. */
        if (span_cut_suffix(&text, " (inlined)"))
            out->kind = PERF_ITEM_INLINED;
        else if (!starts_with(line, "  ") || starts_with(line, "   "))
            scan->place = PERF_AFTER_FRAMES;
        return true;
    }
    if (scan->place == PERF_AFTER_RECORD && scan->lines.is_indented)
        return true;
    if (is_in_sample(scan) && perf_line_is_extra(line))
        return true;
    return !is_last_line_cut(scan) &&
           (scan->is_in_notice || (scan->place == PERF_AFTER_HEADER && scan->is_in_tracepoint));
}

/* Leaves `out->kind` alone where the line gives no item. */
static struct error *read_line(struct perf_scan *scan, struct perf_item *out)
{
    bool has_tab = starts_with(scan->lines.whole, "\t");

    /* With no call graph, perf pads the command, and one called "dd" passes for an address. */
    if (!has_tab && (is_timed_header(scan, &out->header) || is_untimed_header(scan, &out->header)))
        return take_header(scan, out);
    if (is_in_sample(scan) && parse_frame(scan, &out->frame)) {
        scan->is_in_notice = false;
        return take_frame(scan, out);
    }
    if (has_tab && is_timed_header(scan, &out->header))
        return take_header(scan, out);
    if (pass_over(scan, out))
        return NULL;
    return error_new("it is neither a sample's header (command, thread, time, event) nor a frame%s",
                     is_last_line_cut(scan) ? "; the file may be cut short" : "");
}

/* `-F ip,sym` prints call graphs with only empty lines between them. */
static bool starts_headless_sample(const struct perf_scan *scan)
{
    return scan->style == PERF_STYLE_BARE && is_padded_frame(scan->lines.whole) &&
           !perf_line_is_extra(scan->lines.whole) &&
           (!is_in_sample(scan) ||
            (scan->is_headless && scan->place != PERF_AFTER_HEADER && follows_blank_line(scan)));
}

struct error *perf_scan_next(struct perf_scan *scan, struct perf_item *out)
{
    for (out->kind = PERF_ITEM_END; out->kind == PERF_ITEM_END;) {
        struct text_lines before = scan->lines;

        scan->previous_line = before.number;
        if (!next_line(&scan->lines))
            break;
        if (starts_headless_sample(scan)) {
            *out = (struct perf_item){.kind = PERF_ITEM_HEADER};
            scan->lines = before;
            scan->is_headless = true;
            scan->place = PERF_AFTER_HEADER;
            break;
        }
        TRY(read_line(scan, out));
    }
    return NULL;
}

#include "format/text/perf_line.h"

#include <ctype.h>

#include "base/clock.h"

#define MAX_SECONDS (INT64_MAX / (int64_t)NS_PER_SECOND - 1)

/* perf's columns, each with the space before it. */
#define LATENCY_COMM_WIDTH 8 /* starts the line, so it has no space */
#define LATENCY_CPU_WIDTH 4
#define MIN_TID_WIDTH 6
#define MAX_TID_WIDTH 8
#define PERIOD_WIDTH 11
#define ADDRESS_WIDTH 17
#define MISC_WIDTH 6 /* padded on the right */

/* Each word that ends in a colon is tried as a time or an event. A name has room for few. */
#define MAX_TRIES 8

#define MISC_LETTERS "KUHGgMESp"
#define MODIFIER_LETTERS "ukhpPGHSDIWebR"

/* A word, and the white space around it. */
struct column {
    struct span word;
    size_t width; /* with the space before it */
    size_t gap;   /* after it */
};

/* These two leave `text` untrimmed, so that the next column has its width. */
static struct column cut_first_column(struct span *text)
{
    const uint8_t *start = text->data, *end = start + text->len, *at = start;
    struct column column = {0};

    while (at < end && text_is_space(*at))
        at++;
    column.word.data = at;
    while (at < end && !text_is_space(*at))
        at++;
    column.word.len = (size_t)(at - column.word.data);
    column.width = (size_t)(at - start);
    *text = span_between(at, end);
    while (column.gap < text->len && text_is_space(at[column.gap]))
        column.gap++;
    return column;
}

static struct column cut_last_column(struct span *text)
{
    const uint8_t *start = text->data, *at = start + text->len;
    struct column column = {0};

    for (; at > start && text_is_space(at[-1]); at--)
        column.gap++;

    const uint8_t *end = at;

    while (at > start && !text_is_space(at[-1]))
        at--;
    column.word = span_between(at, end);
    *text = span_between(start, at);
    while (at > start && text_is_space(at[-1]))
        at--;
    column.width = (size_t)(end - at) + (at == start);
    return column;
}

static struct column first_column(struct span text)
{
    return cut_first_column(&text);
}

static struct column last_column(struct span text)
{
    return cut_last_column(&text);
}

static bool consists_of(struct span word, const char *letters)
{
    for (size_t i = 0; i < word.len; i++) {
        if (!word.data[i] || !strchr(letters, word.data[i]))
            return false;
    }
    return word.len;
}

/* In `pattern`, 0 stands for any digit. */
static bool starts_like(struct span word, const char *pattern)
{
    for (size_t i = 0; pattern[i]; i++) {
        if (i == word.len || (pattern[i] == '0' ? !text_is_digit(word.data[i])
                                                : word.data[i] != (uint8_t)pattern[i]))
            return false;
    }
    return true;
}

static bool starts_with_any(struct span text, const char *const *prefixes)
{
    while (*prefixes && !span_cut_prefix(&text, *prefixes))
        prefixes++;
    return *prefixes;
}

static bool parse_integer(struct span word, int64_t *out)
{
    struct text_decimal number;

    if (!text_input_decimal(word, &number) || number.is_too_large ||
        memchr(word.data, '.', word.len))
        return false;
    *out = number.whole;
    return true;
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

static bool is_hex(struct span word)
{
    uint64_t value;

    return parse_hex(word, &value);
}

static bool is_address(struct column column)
{
    return column.width >= ADDRESS_WIDTH && is_hex(column.word);
}

static bool parse_ids(struct span word, struct perf_header *out)
{
    const uint8_t *slash = memchr(word.data, '/', word.len);
    struct span pid = slash ? span_between(word.data, slash) : word;
    struct span tid = slash ? span_between(slash + 1, word.data + word.len) : word;

    return parse_integer(pid, &out->pid) && parse_integer(tid, &out->tid);
}

static bool parse_cpu(struct span word, int64_t *out)
{
    return span_cut_prefix(&word, "[") && span_cut_suffix(&word, "]") && parse_integer(word, out);
}

static bool ends_in_ids_or_cpu(struct span text)
{
    struct span word = last_column(text).word;
    struct perf_header ids;
    int64_t cpu;

    return parse_ids(word, &ids) || parse_cpu(word, &cpu);
}

/* These three take their field off the end of `text`, if it is there. */
static void cut_time_of_day(struct span *text)
{
    struct span left = *text;

    if (starts_like(cut_last_column(&left).word, "00:00:00") &&
        starts_like(cut_last_column(&left).word, "0000-00-00"))
        *text = left;
}

static void cut_misc(struct span *text)
{
    struct span left = *text;
    struct column column = cut_last_column(&left);

    if (consists_of(column.word, MISC_LETTERS) &&
        (ends_in_ids_or_cpu(left) || column.word.len + column.gap >= MISC_WIDTH) &&
        column.word.len <= strlen("KSp"))
        *text = left;
}

/* `perf script -L` prints it without brackets. */
static void cut_cpu(struct span *text, struct perf_header *out)
{
    struct span left = *text;
    struct column column = cut_last_column(&left);
    struct span comm = left;
    struct column ids = cut_last_column(&comm);
    bool is_latency_format = column.width == LATENCY_CPU_WIDTH && ids.width >= MIN_TID_WIDTH &&
                             ends_in_ids_or_cpu(left) && comm.len > LATENCY_COMM_WIDTH &&
                             comm.len - last_column(comm).gap == LATENCY_COMM_WIDTH;
    int64_t cpu;

    if (parse_cpu(column.word, &cpu) || (is_latency_format && parse_integer(column.word, &cpu))) {
        out->cpu = cpu < 0 ? 0 : (uint32_t)cpu;
        *text = left;
    }
}

/* "VM:  123 VCPU:001 " comes before a guest's sample. */
static struct span without_guest(struct span comm)
{
    struct span rest = comm;
    int64_t number;

    if (span_cut_prefix(&rest, "VM:") && parse_integer(cut_first_column(&rest).word, &number))
        comm = rest = span_trimmed(rest);
    else
        rest = comm;
    return starts_like(span_cut_first_word(&rest), "VCPU:0") ? rest : comm;
}

/* All that comes before the seconds. From the right, since a name may hold spaces and numbers. */
static void parse_task(struct span text, struct perf_header *out)
{
    cut_time_of_day(&text);
    cut_misc(&text);
    cut_cpu(&text, out);

    struct span left = text;

    out->has_ids = parse_ids(cut_last_column(&left).word, out);
    out->comm = without_guest(span_trimmed(out->has_ids ? left : text));
}

bool perf_event_is_tracepoint(struct span event)
{
    const uint8_t *colon = event.len ? memchr(event.data, ':', event.len) : NULL;

    return colon && !consists_of(span_between(colon + 1, event.data + event.len), MODIFIER_LETTERS);
}

/* Takes "event:" off the start of `text`. */
static bool cut_event(struct span *text, struct span *out)
{
    struct span rest = *text, word = cut_first_column(&rest).word;
    struct span next = first_column(rest).word;

    if (!span_cut_suffix(&word, ":") || !word.len)
        return false;
    /* Without the event's name, a system call's first argument stands here: "fd: 0x3". */
    if (!memchr(word.data, ':', word.len) && span_cut_prefix(&next, "0x"))
        return false;
    *out = word;
    *text = rest;
    return true;
}

static void parse_after_time(struct span text, struct perf_header *out)
{
    struct span rest = text;
    struct column column = cut_first_column(&rest);

    out->has_period = parse_integer(column.word, &out->period) && out->period >= 0 &&
                      (cut_event(&rest, &out->event) || column.width < ADDRESS_WIDTH);
    if (out->has_period)
        text = rest;
    else
        cut_event(&text, &out->event);
    out->rest = text;
}

bool perf_header_parse_timed(struct span line, struct perf_header *out)
{
    int tries = 0;

    *out = (struct perf_header){0};
    for (struct span rest = line; rest.len && !out->has_ids && tries < MAX_TRIES;) {
        struct span word = cut_first_column(&rest).word;
        struct perf_header header = {.has_time = true};
        struct text_decimal time;

        if (!span_cut_suffix(&word, ":") || !text_input_decimal(word, &time) ||
            !memchr(word.data, '.', word.len) || word.data[0] == '-' || time.whole > MAX_SECONDS)
            continue;
        tries++;
        parse_task(span_between(line.data, word.data), &header);
        /* What looks like a time may be in the name. perf's own has microseconds at least. */
        if (!header.has_ids && (out->has_time || word.len < strlen("0.000000")))
            continue;
        header.time_ns = (uint64_t)time.whole * NS_PER_SECOND + (uint64_t)time.billionths;
        parse_after_time(rest, &header);
        *out = header;
    }
    return out->has_time;
}

/* With no time between them, a period stands right after the task's fields. */
static void parse_task_and_period(struct span text, struct perf_header *out)
{
    struct span left = text;
    struct column column = cut_last_column(&left);

    if (parse_integer(column.word, &out->period) && out->period >= 0) {
        struct span before = last_column(left).word;
        int64_t number;
        bool may_be_tid = column.width >= MIN_TID_WIDTH && column.width <= MAX_TID_WIDTH &&
                          parse_integer(before, &number);

        parse_task(left, out);
        out->has_period =
            column.width >= PERIOD_WIDTH || (out->has_ids && out->comm.len && !may_be_tid);
    }
    if (!out->has_period)
        parse_task(text, out);
}

struct perf_header perf_header_parse_untimed(struct span line)
{
    struct span rest = line, task = line;

    for (int tries = 0; rest.len;) {
        struct span after = rest;
        struct column column = cut_first_column(&after), next = first_column(after);
        struct perf_header header = {.rest = rest};

        if (is_address(column)) {
            task = span_between(line.data, after.data - ADDRESS_WIDTH);
            break;
        }
        if (tries < MAX_TRIES && cut_event(&header.rest, &header.event)) {
            tries++;
            parse_task_and_period(span_between(line.data, column.word.data), &header);
            /* A name may have a colon too: "tmux: server". */
            if (header.has_ids || header.has_period || perf_event_is_tracepoint(header.event) ||
                !next.word.len || is_address(next))
                return header;
        }
        rest = after;
    }

    struct perf_header header = {.rest = rest};

    parse_task_and_period(task, &header);
    return header;
}

static struct span without_offset(struct span name)
{
    struct span left = name;

    while (left.len && isxdigit(left.data[left.len - 1]))
        left.len--;
    return span_cut_suffix(&left, "+0x") ? left : name;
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
        module = without_offset(module);
        span_cut_suffix(&module, " (deleted)");
        return module;
    }
    return (struct span){text->data, 0};
}

bool perf_frame_parse(struct span line, struct perf_frame *out)
{
    out->text = line = span_trimmed(line);
    if (!parse_hex(span_cut_first_word(&line), &out->address))
        return false;
    out->module = cut_module(&line);
    out->symbol = without_offset(line);
    return true;
}

static bool is_page_size(struct span word)
{
    struct span digits = {word.data, word.len - (word.len != 0)};

    return span_is(word, "N/A") ||
           (consists_of(digits, "0123456789") && strchr("BKMGT0123456789", word.data[digits.len]));
}

/* "from/to/P/-/-/cycles" */
static bool is_branch(struct span word)
{
    for (size_t at = 0; at + strlen("/P/-/-/") <= word.len; at++) {
        const uint8_t *flags = word.data + at;

        if (flags[0] == '/' && flags[2] == '/' && flags[4] == '/' && flags[6] == '/' &&
            strchr("PM-", flags[1]) && strchr("X-", flags[3]) && strchr("A-", flags[5]))
            return true;
    }
    return false;
}

/* Whether a field that perf prints after the frame starts with this word. */
static bool starts_later_field(struct span word)
{
    return starts_with_any(word, (const char *[]){"ABI:", "ilen:", "insn:", "IPC:", NULL}) ||
           span_is(word, "=>") || is_page_size(word) || is_branch(word);
}

/* Where the module's name ends, or NULL. In a symbol, no bracket opens a path. */
static const uint8_t *find_end_of_module(struct span text)
{
    size_t depth = 0;

    for (size_t at = 1; at + 1 < text.len; at++) {
        const uint8_t *next = text.data + at + 1;

        if (text.data[at] == '(' &&
            (depth || (text.data[at - 1] == ' ' && (*next == '/' || *next == '['))))
            depth++;
        if (depth && *next == ')' && !--depth)
            return next + 1;
    }
    return NULL;
}

/* `text` starts with a frame's address, and may go on with other fields. */
static struct span only_frame(struct span text)
{
    struct span rest = text;
    const uint8_t *end = find_end_of_module(text);

    if (end)
        return span_between(text.data, end);
    for (struct column column = cut_first_column(&rest);
         column.gap == 1 && rest.data[0] == ' ' && !starts_later_field(first_column(rest).word);)
        column = cut_first_column(&rest);
    return span_between(text.data, rest.data);
}

bool perf_frame_find(struct span fields, struct perf_frame *out)
{
    const uint8_t *end = fields.data + fields.len, *start = NULL;
    bool has_name = false;

    /* Data addresses and weights are padded in the same way, and a page fault's address is named
     * too, but they all come first. Only a branch's target and a physical address come later. */
    for (struct span rest = fields; rest.len;) {
        struct column column = cut_first_column(&rest);

        if (start && span_is(column.word, "=>"))
            break;
        if (!is_address(column))
            continue;

        struct span next = first_column(rest).word;
        bool is_named =
            column.gap == 1 && next.len && next.data[0] != '|' && !starts_later_field(next);

        if (is_named || !has_name)
            start = column.word.data;
        has_name |= is_named;
    }
    return start && perf_frame_parse(only_frame(span_between(start, end)), out);
}

/* "file.c:12", "??:0", or "module[address]". */
static bool is_source_line(struct span word)
{
    const uint8_t *colon = memrchr(word.data, ':', word.len);

    return span_cut_suffix(&word, "]") ||
           (colon && consists_of(span_between(colon + 1, word.data + word.len), "0123456789?"));
}

/* What `-F +brstackinsn` prints: "label:", "address<tab>instruction", and why it cannot go on. */
static bool is_disassembly(struct span line)
{
    static const char *const excuses[] = {
        "block ", "cannot ", "mismatch of LBR", "... not reaching", "brstack does not", NULL,
    };
    struct span text = span_trimmed(line), rest = text;
    struct span word = cut_first_column(&rest).word;

    if (!span_cut_prefix(&line, "\t"))
        return false;
    if (is_hex(word))
        return word.len == ADDRESS_WIDTH - 1 && rest.len && rest.data[0] == '\t' &&
               text.data[text.len - 1] != ')';
    return span_cut_suffix(&text, ":") || memmem(text.data, text.len, ":\t", 2) ||
           starts_with_any(text, excuses);
}

bool perf_line_is_extra(struct span line)
{
    struct span rest = line, word = cut_first_column(&rest).word;
    struct span offset = word;

    if (starts_like(line, "|0") || is_disassembly(line))
        return true;
    if (word.data == line.data || is_hex(word))
        return false;
    return is_source_line(word) || starts_later_field(word) ||
           starts_with_any(span_trimmed(line),
                           (const char *[]){"BPF output:", "BPF string:", NULL}) ||
           (span_cut_suffix(&offset, ":") && offset.len == 4 && is_hex(offset));
}

bool perf_line_is_notice(struct span line)
{
    static const char *const starts[] = {
        "instruction trace error",
        "Warning:",
        "WARNING:",
        "Failed to open ",
        "no symbols found in ",
        "Kernel address maps ",
        "[ perf record: ",
        "libtraceevent: ",
        "addr2line",
        "BFD: ",
        "unwind: ",
        NULL,
    };
    static const char *const ends[] = {
        "continuing without symbols",
        " events. Ignoring.",
        " not defined",
        " chunks!",
    };

    line = span_trimmed(line);
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        if (span_cut_suffix(&line, ends[i]))
            return true;
    }
    return starts_with_any(line, starts);
}

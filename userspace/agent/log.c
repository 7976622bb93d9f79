#include "agent/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"

#define LINE_MAX_BYTES 8192
#define REPEAT_PERIOD_NS (60 * NS_PER_SECOND)

static void print_line(struct log *log, const char *level, const char *text)
{
    AUTO_FREE char *safe = text_for_terminal(text);

    log_output_add(&log->output, level, safe);
}

__attribute__((format(printf, 3, 0))) static void print_format(struct log *log, const char *level,
                                                               const char *format, va_list args)
{
    char line[LINE_MAX_BYTES];

    vsnprintf(line, sizeof(line), format, args);
    print_line(log, level, line);
}

void log_info(struct log *log, const char *format, ...)
{
    va_list args;

    if (log->quiet)
        return;
    va_start(args, format);
    print_format(log, "info", format, args);
    va_end(args);
}

void log_warning(struct log *log, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_format(log, "warning", format, args);
    va_end(args);
}

void log_error(struct log *log, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_format(log, "error", format, args);
    va_end(args);
}

static bool is_due(const struct log_kind *kind, uint64_t now_ns)
{
    return !kind->shown_ns || now_ns - kind->shown_ns >= REPEAT_PERIOD_NS;
}

static struct log_kind *find_kind(struct log *log, const char *text, uint64_t now_ns)
{
    struct log_kind *oldest = log->kinds;
    uint64_t hash = 0;

    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        hash = isdigit(*at) ? hash : hash_combine(hash, *at);
    for (struct log_kind *kind = log->kinds; kind < log->kinds + LOG_KINDS; kind++) {
        if (kind->shown_ns && kind->hash == hash)
            return kind;
        if (kind->shown_ns < oldest->shown_ns)
            oldest = kind;
    }
    if (!is_due(oldest, now_ns))
        return &log->overflow;
    *oldest = (struct log_kind){.hash = hash};
    return oldest;
}

static void warn(struct log *log, const char *text)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    struct log_kind *kind = find_kind(log, text, now_ns);

    if (!is_due(kind, now_ns)) {
        kind->held_back++;
        return;
    }

    AUTO_FREE char *line =
        kind->held_back ? xasprintf("%s (%" PRIu64 " more were not shown)", text, kind->held_back)
                        : xstrdup(text);

    print_line(log, "warning", line);
    kind->shown_ns = now_ns;
    kind->held_back = 0;
}

static void receive_notice(void *context, enum notice_level level, const char *text)
{
    struct log *log = context;

    if (level == NOTICE_WARNING) {
        warn(log, text);
    } else if (level == NOTICE_INFO) {
        log_info(log, "%s", text);
    } else if (log->verbose) {
        AUTO_FREE char *lines = xstrdup(text);

        for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
            if (*line)
                print_line(log, "debug", line);
        }
    }
}

struct notice_sink log_sink(struct log *log)
{
    return (struct notice_sink){receive_notice, log};
}

#include "cli/console.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"

#define LINE_MAX_BYTES 8192

static const struct flag flags[] = {
    {"verbose", 'v', NULL, "show debug messages, the BPF verifier's log among them",
     FLAG_SWITCH(struct console, verbose)},
    {"quiet", 'q', NULL, "show only warnings and errors", FLAG_SWITCH(struct console, quiet)},
};

const struct flag_group console_flags = {"Messages", flags, ARRAY_LEN(flags), NULL};

struct error *console_check_usage(const struct console *console)
{
    if (console->quiet && console->verbose)
        return error_new("--quiet cannot go with --verbose");
    return NULL;
}

bool console_is_watched(const struct console *console)
{
    return !console->quiet && isatty(STDERR_FILENO);
}

void console_clear_progress(struct console *console)
{
    if (console->progress_width)
        fprintf(stderr, "\r%*s\r", console->progress_width, "");
    console->progress_width = 0;
}

void console_progress(struct console *console, const char *text)
{
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct winsize window = {0};
    int width = (int)strlen(text);

    /* A background job must not write over the shell's prompt. */
    if (!console_is_watched(console) || (foreground > 0 && foreground != getpgrp()))
        return;
    if (width < console->progress_width)
        width = console->progress_width;
    if (!ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col && width >= window.ws_col)
        width = window.ws_col - 1;
    fprintf(stderr, "\r%-*.*s", width, width, text);
    console->progress_width = width;
}

static void print_line(struct console *console, const char *prefix, const char *text)
{
    AUTO_FREE char *safe = text_for_terminal(text);

    console_clear_progress(console);
    fprintf(stderr, "%s%s\n", prefix, safe);
}

__attribute__((format(printf, 3, 0))) static void
print_format(struct console *console, const char *prefix, const char *format, va_list args)
{
    char line[LINE_MAX_BYTES];

    vsnprintf(line, sizeof(line), format, args);
    print_line(console, prefix, line);
}

int console_fail(struct console *console, int status, struct error *error)
{
    print_line(console, "cbpfprof: ", error->message);
    error_free(error);
    return status;
}

void console_warn(struct console *console, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_format(console, "cbpfprof: warning: ", format, args);
    va_end(args);
}

void console_say(struct console *console, const char *format, ...)
{
    va_list args;

    if (!console_is_watched(console))
        return;
    va_start(args, format);
    print_format(console, "", format, args);
    va_end(args);
}

void console_tell(struct console *console, const char *format, ...)
{
    va_list args;

    if (console->quiet)
        return;
    va_start(args, format);
    print_format(console, "", format, args);
    va_end(args);
}

static void receive_notice(void *context, enum notice_level level, const char *text)
{
    struct console *console = context;

    if (level == NOTICE_WARNING) {
        console_warn(console, "%s", text);
    } else if (console->verbose) {
        AUTO_FREE char *lines = xstrdup(text);

        for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
            if (*line)
                print_line(console, "cbpfprof: debug: ", line);
        }
    }
}

struct notice_sink console_sink(struct console *console)
{
    return (struct notice_sink){receive_notice, console};
}

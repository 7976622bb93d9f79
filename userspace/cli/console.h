/* Everything that we say on stderr. Foreign text is made safe here. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/notice.h"
#include "cli/flags/flags.h"

/* A zeroed one is ready. */
struct console {
    bool verbose;
    bool quiet;
    int progress_width; /* of the progress line on the screen, or 0 */
};

extern const struct flag_group console_flags; /* fills a struct console */

MUST_USE struct error *console_check_usage(const struct console *console);

/* Whether a person is there who wants progress and a summary. */
bool console_is_watched(const struct console *console);

/* Prints and frees `error`, and returns `status`. */
int console_fail(struct console *console, int status, struct error *error);

__attribute__((format(printf, 2, 3))) void console_warn(struct console *console, const char *format,
                                                        ...);

/* One line, if the console is watched. */
__attribute__((format(printf, 2, 3))) void console_say(struct console *console, const char *format,
                                                       ...);

/* One line of a command's result, on any stderr, unless it is to be quiet. */
__attribute__((format(printf, 2, 3))) void console_tell(struct console *console, const char *format,
                                                        ...);

/* Replaces the progress line, if the console is watched. `text` is our own ASCII. */
void console_progress(struct console *console, const char *text);
void console_clear_progress(struct console *console);

struct notice_sink console_sink(struct console *console);

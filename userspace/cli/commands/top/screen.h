/* The live table of `top`: paints a view on the terminal, and feeds it keys. It follows resizing
 * and job control, and holds back messages that would spoil the screen. */
#pragma once

#include "base/error.h"
#include "base/notice.h"
#include "cli/commands/top/draw.h"

struct event_base;
struct top_screen;

struct top_screen_config {
    struct top_view *view;
    struct top_status *status;
    struct notice_sink notices; /* gets what was held back, once the screen is freed */

    /* A key was pressed, or the screen has been hidden or shown. It must not free the screen. */
    void (*on_change)(void *context);
    void *context;
};

/* It stays hidden until it is first painted. */
MUST_USE struct error *top_screen_open(struct event_base *loop,
                                       const struct top_screen_config *config,
                                       struct top_screen **out);

/* Gives the terminal back. */
void top_screen_free(struct top_screen *screen);

/* Also takes the terminal, if this job has come to the foreground. */
void top_screen_paint(struct top_screen *screen);

bool top_screen_is_shown(const struct top_screen *screen);

/* A warning shows in the last line until a key is pressed. */
void top_screen_hold_notice(struct top_screen *screen, enum notice_level level, const char *line);

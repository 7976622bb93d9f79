/* Turns the view of `top` into text: a frame for a terminal, or a plain table. */
#pragma once

#include "capture/config.h"
#include "cli/commands/top/terminal.h"
#include "cli/commands/top/view.h"
#include "session/stats.h"

struct top_status {
    struct session_stats stats;
    const struct capture_config *capture;
    const char *warning; /* or NULL */
};

/* Both append to `out`. A frame scrolls the view so that its cursor shows. */
void top_draw_frame(struct top_view *view, const struct top_status *status, struct top_size size,
                    struct bytes *out);
void top_draw_plain(const struct top_view *view, const struct top_status *status, size_t max_rows,
                    struct bytes *out);

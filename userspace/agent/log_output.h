/* Lines for stderr, which is never waited for. While its reader is behind, they wait in a bounded
 * queue; those that find no room are counted, and a later line gives their number. */
#pragma once

#include "base/bytes.h"

struct event;
struct event_base;

/* A zeroed one is ready, and writes what has waited only along with the next line. */
struct log_output {
    struct bytes waiting;
    uint64_t dropped_lines;
    struct event *retry;
    int terminal_fd; /* or 0 */
};

/* From now on `loop` writes what has waited. */
void log_output_attach(struct log_output *output, struct event_base *loop);

/* Gives the reader a moment for what is left. Call it before the loop is freed. */
void log_output_close(struct log_output *output);

/* Puts the time before the line. */
void log_output_add(struct log_output *output, const char *level, const char *text);

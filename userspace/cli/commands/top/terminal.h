/* The terminal of `top`, on stdin and stdout: taken over, painted, read, and always given back. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"

/* A key is one of these, or a byte. */
enum top_key {
    KEY_NONE = 256,
    KEY_UP,
    KEY_DOWN,
    KEY_LEFT,
    KEY_RIGHT,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
    KEY_HOME,
    KEY_END,
    KEY_ENTER,
    KEY_BACKSPACE,
    KEY_ESCAPE,
};

struct top_size {
    size_t columns;
    size_t lines;
};

/* A zeroed one is not taken. There is at most one. */
struct top_terminal {
    bool is_taken;
    uint8_t input[256]; /* read, and not yet decoded */
    size_t input_len;
};

/* Whether a person is there, at a terminal that can move its cursor. */
bool top_terminal_is_usable(void);

/* Does nothing in a background job. Returns whether it is ours now. Taking it again sets it up
 * again, as is needed after SIGSTOP. A crash gives it back too. */
bool top_terminal_take(struct top_terminal *terminal);
void top_terminal_give_back(struct top_terminal *terminal);

struct top_size top_terminal_size(void);

/* Call when stdin is readable. Returns false once the terminal is gone. */
bool top_terminal_read(struct top_terminal *terminal);

/* KEY_NONE where there is no whole key. The Escape key looks like the start of another, so it comes
 * only with `has_waited`. */
int top_terminal_next_key(struct top_terminal *terminal, bool has_waited);

/* Writes to stdout, whatever that is. Returns 0 or an errno. */
int top_terminal_write(struct span text);

#include "cli/commands/top/terminal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#define ESCAPE '\033'
#define DELETE 0x7f
#define MAX_SIZE 1000
#define MAX_SEQUENCE_BYTES 32

/* The other screen, no cursor, and no wrapping: a terminal that finds a character wider than we do
 * must not push lines down. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[m\033[?7h\033[?25h\033[?1049l"

/* A signal handler takes no context. */
static struct termios original_modes;

/* Those that end the process, of the ones that the run does not read from a descriptor. */
static const int fatal_signals[] = {SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGXCPU};

bool top_terminal_is_usable(void)
{
    const char *name = getenv("TERM");

    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && name && *name &&
           strcmp(name, "dumb") != 0;
}

int top_terminal_write(struct span text)
{
    for (size_t done = 0; done < text.len;) {
        ssize_t count = write(STDOUT_FILENO, text.data + done, text.len - done);

        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static void restore(void)
{
    (void)!write(STDOUT_FILENO, LEAVE_SCREEN, sizeof(LEAVE_SCREEN) - 1);
    tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

static void restore_and_die(int number)
{
    restore();
    raise(number);
}

static void handle_fatal_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = (int)SA_RESETHAND};

    for (size_t i = 0; i < ARRAY_LEN(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, NULL);
}

static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);

    return foreground > 0 && foreground != getpgrp();
}

bool top_terminal_take(struct top_terminal *terminal)
{
    if (is_in_background()) {
        top_terminal_give_back(terminal);
        return false;
    }
    if (!terminal->is_taken && tcgetattr(STDIN_FILENO, &original_modes))
        return false;

    struct termios modes = original_modes;

    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO | IEXTEN);
    modes.c_iflag &= ~(tcflag_t)IXON; /* Ctrl-S would block the collector */
    modes.c_cc[VMIN] = 0;
    modes.c_cc[VTIME] = 0;
    handle_fatal_signals(restore_and_die);
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    top_terminal_write((struct span){(const uint8_t *)ENTER_SCREEN, sizeof(ENTER_SCREEN) - 1});
    terminal->is_taken = true;
    return true;
}

void top_terminal_give_back(struct top_terminal *terminal)
{
    if (!terminal->is_taken)
        return;
    /* After SIGSTOP the shell has the terminal, with modes of its own. */
    if (is_in_background())
        top_terminal_write((struct span){(const uint8_t *)LEAVE_SCREEN, sizeof(LEAVE_SCREEN) - 1});
    else
        restore();
    handle_fatal_signals(SIG_DFL);
    *terminal = (struct top_terminal){0};
}

struct top_size top_terminal_size(void)
{
    struct winsize window = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return (struct top_size){window.ws_col ? MIN(window.ws_col, MAX_SIZE) : 80,
                             window.ws_row ? MIN(window.ws_row, MAX_SIZE) : 24};
}

bool top_terminal_read(struct top_terminal *terminal)
{
    ssize_t count = read(STDIN_FILENO, terminal->input + terminal->input_len,
                         sizeof(terminal->input) - terminal->input_len);

    if (count > 0)
        terminal->input_len += (size_t)count;
    return count > 0 || isatty(STDIN_FILENO);
}

static int key_of_sequence(uint8_t number, uint8_t last)
{
    static const struct {
        uint8_t letter;
        const char *numbers; /* in the form that ends in ~ */
        int key;
    } keys[] = {
        {'A', "", KEY_UP},     {'B', "", KEY_DOWN},  {'C', "", KEY_RIGHT},  {'D', "", KEY_LEFT},
        {'H', "17", KEY_HOME}, {'F', "48", KEY_END}, {0, "5", KEY_PAGE_UP}, {0, "6", KEY_PAGE_DOWN},
    };

    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (last == '~' ? number && strchr(keys[i].numbers, number) : last == keys[i].letter)
            return keys[i].key;
    }
    return KEY_NONE;
}

/* Returns how many bytes the first key has, or 0 if more are needed. */
static size_t decode(const uint8_t *input, size_t len, int *key)
{
    *key = input[0];
    if (*key == '\r' || *key == '\n')
        *key = KEY_ENTER;
    if (*key == DELETE || *key == '\b')
        *key = KEY_BACKSPACE;
    if (*key != ESCAPE)
        return 1;
    *key = KEY_ESCAPE;
    if (len == 1)
        return 0;
    if (input[1] != '[' && input[1] != 'O')
        return 1;
    *key = KEY_NONE;
    for (size_t at = 2; at < len; at++) {
        if (input[at] >= '@' || at == MAX_SEQUENCE_BYTES) {
            *key = key_of_sequence(at == 3 ? input[2] : 0, input[at]);
            return at + 1;
        }
    }
    return 0;
}

int top_terminal_next_key(struct top_terminal *terminal, bool has_waited)
{
    int key = KEY_NONE;

    while (key == KEY_NONE && terminal->input_len) {
        size_t len = decode(terminal->input, terminal->input_len, &key);

        if (!len && !has_waited)
            return KEY_NONE;
        len = len ? len : terminal->input_len;
        terminal->input_len -= len;
        memmove(terminal->input, terminal->input + len, terminal->input_len);
    }
    return key;
}

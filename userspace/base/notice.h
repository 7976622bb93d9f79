/* How a lower layer tells the user something without printing: its owner hands it a sink. */
#pragma once

enum notice_level {
    NOTICE_WARNING,
    NOTICE_INFO,  /* worth a line in a service's log */
    NOTICE_DEBUG, /* shown only on request */
};

struct notice_sink {
    void (*receive)(void *context, enum notice_level level, const char *line); /* may be NULL */
    void *context;
};

__attribute__((format(printf, 3, 4))) void notice(const struct notice_sink *sink,
                                                  enum notice_level level, const char *format, ...);

/* For a line that holds foreign text, such as a path: its control characters are masked. */
__attribute__((format(printf, 3, 4))) void
notice_masked(const struct notice_sink *sink, enum notice_level level, const char *format, ...);

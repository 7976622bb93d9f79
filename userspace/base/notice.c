#include "base/notice.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

#define LINE_BYTES 4096

void notice(const struct notice_sink *sink, enum notice_level level, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;

    if (!sink->receive)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    sink->receive(sink->context, level, line);
}

void notice_masked(const struct notice_sink *sink, enum notice_level level, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);

    AUTO_FREE char *masked = text_for_terminal(line);

    notice(sink, level, "%s", masked);
}

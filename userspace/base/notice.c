#include "base/notice.h"

#include <stdarg.h>
#include <stdio.h>

void notice(const struct notice_sink *sink, enum notice_level level, const char *format, ...)
{
    char line[4096];
    va_list args;

    if (!sink->receive)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    sink->receive(sink->context, level, line);
}

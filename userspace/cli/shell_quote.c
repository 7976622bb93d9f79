#include "cli/shell_quote.h"

#include <string.h>

#include "base/memory.h"

char *shell_quote_path(const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%";
    const char *quote = path[strspn(path, plain)] ? "'" : "";
    char *quoted = xcalloc(strlen(path) + 2, strlen("'\\''"));
    char *end = stpcpy(stpcpy(quoted, quote), path[0] == '-' ? "./" : "");

    for (const char *at = path; *at; at++)
        end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
    stpcpy(end, quote);
    return quoted;
}

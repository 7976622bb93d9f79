#include "io/period_path.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"

/* "a.pb.gz" has one extension, and ".hidden" has none. */
static const char *extension(const char *path)
{
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');

    if (!dot || dot == name)
        return name + strlen(name);

    const char *inner = strcmp(dot, ".gz") ? NULL : memrchr(name, '.', (size_t)(dot - name));

    return inner && inner != name ? inner : dot;
}

static char *insert_before_extension(const char *path, const char *text)
{
    const char *tail = extension(path);

    return xasprintf("%.*s%s%s", (int)(tail - path), path, text, tail);
}

static char *expand(const char *pattern, time_t start)
{
    const char *name = basename(pattern);
    AUTO_FREE char *format =
        strchr(name, '%') ? xstrdup(name) : insert_before_extension(name, "-%Y%m%d-%H%M%S");
    char expanded[PATH_MAX];
    struct tm local;

    localtime_r(&start, &local);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* the user's format is the feature */
    size_t len = strftime(expanded, sizeof(expanded), format, &local);
#pragma GCC diagnostic pop
    return xasprintf("%.*s%s", (int)(name - pattern), pattern, len ? expanded : name);
}

static char *numbered(const char *path, unsigned number)
{
    AUTO_FREE char *suffix = xasprintf("_%04u", number);

    return insert_before_extension(path, number == 1 ? "" : suffix);
}

char *period_path_next(struct period_namer *namer, const char *pattern, time_t start)
{
    char *name = expand(pattern, start);
    struct stat status;

    if (!namer->last_name || strcmp(namer->last_name, name) != 0)
        namer->last_number = 0;
    free(namer->last_name);
    namer->last_name = name;
    for (;;) {
        AUTO_FREE char *path = numbered(name, ++namer->last_number);

        if (lstat(path, &status))
            return TAKE(path);
    }
}

void period_namer_free(struct period_namer *namer)
{
    free(TAKE(namer->last_name));
}

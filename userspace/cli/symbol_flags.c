#include "cli/symbol_flags.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"

static struct error *set_debug_dir(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&((struct symbol_options *)settings)->debug.folders, value);
    return NULL;
}

static const struct flag flags[] = {
    {"debug-dir", 0, "DIR", "also look for debug files in DIR; may be repeated", set_debug_dir},
};

const struct flag_group symbol_flags = {"Symbols (debuginfod is asked if DEBUGINFOD_URLS is set)",
                                        flags, ARRAY_LEN(flags), NULL};

struct error *symbol_options_prepare(struct symbol_options *options)
{
    options->debug.debuginfod_urls = getenv("DEBUGINFOD_URLS");
    VEC_FOR_EACH(folder, &options->debug.folders) {
        /* Looking up "." takes the right to search, which is all that we need. */
        AUTO_FREE char *inside = xasprintf("%s/.", *folder);
        AUTO_FD int fd = open(inside, O_PATH | O_CLOEXEC);

        if (fd < 0)
            return error_errno(errno, "--debug-dir %s", *folder);
    }
    return NULL;
}

void symbol_options_free(struct symbol_options *options)
{
    VEC_FREE(&options->debug.folders);
}

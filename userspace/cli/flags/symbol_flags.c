#include "cli/flags/symbol_flags.h"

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

static struct rewrite *rewrite_of(void *settings)
{
    return &((struct symbol_options *)settings)->rewrite;
}

/* The folder may be one in a container or on a build machine, so it need not exist. */
static struct error *set_relative(void *settings, const struct flag *flag, const char *value)
{
    char *resolved = value[0] == '/' ? NULL : realpath(value, NULL);

    (void)flag;
    free(rewrite_of(settings)->relative_to);
    rewrite_of(settings)->relative_to = resolved ? resolved : xstrdup(value);
    return NULL;
}

static const struct flag flags[] = {
    {"debug-dir", 0, "DIR", "also look for debug files in DIR; may be repeated",
     .set = set_debug_dir, .is_repeatable = true},
    {"no-inline", 0, NULL, "count inlined functions as their callers",
     FLAG_SWITCH(struct symbol_options, rewrite.no_inline)},
    {"no-demangle", 0, NULL, "show names as the linker has them",
     FLAG_SWITCH(struct symbol_options, rewrite.no_demangle)},
    {"keep-addr", 0, NULL, "put each frame's address after its name",
     FLAG_SWITCH(struct symbol_options, rewrite.keep_address)},
    {"relative", 0, "DIR", "cut DIR from the start of source and script paths",
     .set = set_relative},
};

const struct flag_group symbol_flags = {"Symbols (debuginfod is asked if DEBUGINFOD_URLS is set)",
                                        flags, ARRAY_LEN(flags), NULL};

const struct flag_group rewrite_flags = {"Names", flags + 1, ARRAY_LEN(flags) - 1, NULL};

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
    free(TAKE(options->rewrite.relative_to));
}

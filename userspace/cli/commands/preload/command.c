/* `preload`: writes out the heap sampler, for services that the agent is to follow. */
#include <string.h>

#include "abi/heap_hooks.h"
#include "capture/sources/heap/preload_file.h"
#include "cli/commands.h"
#include "io/output_file.h"

static const struct flag_use flags[] = {{0}};

static struct error *check(void *context)
{
    const struct arguments *arguments = &((struct call *)context)->arguments;

    if (arguments->words.len != 1)
        return error_new("preload takes one path to write, such as " HEAP_LIBRARY_NAME);

    const char *path = arguments->words.items[0];

    if (!strcmp(path, OUTPUT_STDOUT) && output_file_is_terminal(path))
        return error_new("the library is binary: redirect it, or give a path");
    if (strcmp(path, OUTPUT_STDOUT) && !strstr(basename(path), HEAP_LIBRARY_STEM))
        return error_new("%s: the agent knows the library by '" HEAP_LIBRARY_STEM
                         "' in its file name; call it " HEAP_LIBRARY_NAME,
                         path);
    return NULL;
}

static struct error *write_library(void *context)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;
    struct span library = preload_file_bytes();

    TRY(output_file_open(((struct call *)context)->arguments.words.items[0], false, &file));
    output_file_write(file, library.data, library.len);
    return output_file_commit(file);
}

static const struct example examples[] = {
    {"cbpfprof preload /opt/" HEAP_LIBRARY_NAME,
     "Then start a service with that path in LD_PRELOAD; " HEAP_RATE_VARIABLE " sets its rate"},
    {0},
};

const struct command preload_command = {
    .name = "preload",
    .summary = "Write out the library that samples a service's heap for the agent.",
    .usage = "FILE",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_FILE,
    .options_size = sizeof(struct call),
    .check = check,
    .run = write_library,
};

#include "cli/command.h"

static int run(char **argv)
{
    (void)argv;
    return STATUS_FAILED;
}

const struct command funcs_command = {
    .name = "funcs",
    .summary = "Not built yet.",
    .usage = "",
    .flags = (const struct flag_use[]){{0}},
    .examples = (const struct example[]){{0}},
    .run = run,
};

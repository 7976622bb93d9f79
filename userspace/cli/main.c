#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/nearest.h"
#include "cli/command.h"
#include "cli/console.h"
#include "runtime/inspect_job.h"
#include "symbolize/symbolizer.h"

static int run_help(char **argv);

static const struct command help_command = {
    .name = "help",
    .summary = "Show a command's flags and examples.",
    .usage = "[COMMAND]",
    .flags = (const struct flag_use[]){{0}},
    .examples = (const struct example[]){{"cbpfprof help doctor", "What doctor does"}, {0}},
    .run = run_help,
};

/* The first is the default. */
static const struct command *const commands[] = {
    &record_command,   &agent_command, &query_command,   &top_command,    &report_command,
    &annotate_command, &diff_command,  &convert_command, &view_command,   &symbolize_command,
    &stat_command,     &list_command,  &funcs_command,   &doctor_command, &help_command,
};

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (!strcmp(commands[i]->name, name))
            return commands[i];
    }
    return NULL;
}

static int fail(int status, struct error *error)
{
    struct console console = {0};

    return console_fail(&console, status, error);
}

static struct error *unknown_command(const char *name)
{
    struct nearest search = {.word = name};

    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        nearest_offer(&search, commands[i]->name);
    if (search.best)
        return error_new("unknown command '%s': did you mean '%s'?", name, search.best);
    return error_new("unknown command '%s': see --help, or put -- before a program to profile it",
                     name);
}

static bool is_either(const char *word, const char *one, const char *other)
{
    return word && (!strcmp(word, one) || !strcmp(word, other));
}

static int print_overview(void)
{
    printf("cbpfprof samples the stacks of every process with eBPF, and names them.\n\n"
           "Commands:\n");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
    printf("\nThe word '%s' may be left out. -V or --version prints the version.\n\n",
           commands[0]->name);
    command_print_help(commands[0]);
    return STATUS_DONE;
}

static int run_help(char **argv)
{
    if (!argv[0] || is_either(argv[0], "-h", "--help"))
        return print_overview();

    const struct command *command = find_command(argv[0]);

    if (!command)
        return fail(STATUS_USAGE, unknown_command(argv[0]));
    if (argv[1])
        return fail(STATUS_USAGE, error_new("help takes one command, but '%s' follows", argv[1]));
    command_print_help(command);
    return STATUS_DONE;
}

static int dispatch(char **argv)
{
    if (is_either(argv[0], "-h", "--help"))
        return print_overview();
    if (is_either(argv[0], "-V", "--version")) {
        printf("cbpfprof %s\n", CBPFPROF_VERSION);
        return STATUS_DONE;
    }
    if (!argv[0] || argv[0][0] == '-')
        return commands[0]->run(argv);

    const struct command *command = find_command(argv[0]);

    return command ? command->run(argv + 1) : fail(STATUS_USAGE, unknown_command(argv[0]));
}

/* If we were started with one of 0, 1 and 2 closed, a file of ours would take its number and get
 * our messages. The stand-in is read-only, so writes to it still fail. */
static void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
            return;
    }
}

int main(int argc, char **argv)
{
    if (argc < 1)
        return STATUS_USAGE;
    if (argc > 1 && !strcmp(argv[1], SYMBOLIZER_WORKER_ARG))
        return symbolizer_worker_main(argc, argv, inspect_job);
    reserve_standard_descriptors();

    int status = dispatch(argv + 1);

    if (fflush(stdout))
        return fail(STATUS_FAILED, error_errno(errno, "cannot write to stdout"));
    return status;
}

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "runtime/dotnet/pdb.h"
#include "runtime/inspect_job.h"
#include "symbolize/symbolizer.h"

static int fail(int status, struct error *error)
{
    struct console console = {0};

    return console_fail(&console, status, error);
}

static bool is_either(const char *word, const char *one, const char *other)
{
    return word && (!strcmp(word, one) || !strcmp(word, other));
}

static int dispatch(char **argv)
{
    if (is_either(argv[0], "-h", "--help"))
        return command_run(&help_command, (char *[]){NULL});
    if (is_either(argv[0], "-V", "--version")) {
        printf("cbpfprof %s\n", CBPFPROF_VERSION);
        return STATUS_DONE;
    }
    if (!argv[0] || argv[0][0] == '-')
        return command_run(&record_command, argv);

    const struct command *command;
    struct error *error = commands_find(argv[0], &command);

    return error ? fail(STATUS_USAGE, error) : command_run(command, argv + 1);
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
    if (argc > 1 && !strcmp(argv[1], WORKER_ARG))
        return symbolizer_worker_main(argc, argv, &(struct runtime_jobs){inspect_job, pdb_job});
    reserve_standard_descriptors();

    int status = dispatch(argv + 1);

    if (fflush(stdout))
        return fail(STATUS_FAILED, error_errno(errno, "cannot write to stdout"));
    return status;
}

/* `completion`: a script that completes our words in a shell. */
#include <string.h>

#include "cli/commands.h"
#include "cli/commands/completion/script.h"
#include "cli/report_print.h"

struct options {
    struct call call;
    const struct shell *shell;
};

static const struct shell *const shells[] = {&bash_shell, &zsh_shell, &fish_shell};

static struct error *check(void *context)
{
    struct options *options = context;
    const struct arguments *arguments = &options->call.arguments;

    for (size_t i = 0; i < ARRAY_LEN(shells) && arguments->words.len == 1; i++) {
        if (!strcmp(arguments->words.items[0], shells[i]->name))
            options->shell = shells[i];
    }
    if (!options->shell || arguments->rest)
        return error_new("completion needs the name of one shell: bash, zsh or fish");
    return NULL;
}

static struct error *print_script(void *options)
{
    script_print(((struct options *)options)->shell);
    return print_finish();
}

static const struct flag_use flags[] = {{0}};

static const struct example examples[] = {
    {"source <(cbpfprof completion bash)", "In ~/.bashrc"},
    {"source <(cbpfprof completion zsh)", "In ~/.zshrc, after compinit"},
    {"cbpfprof completion fish > ~/.config/fish/completions/cbpfprof.fish", "Once, for fish"},
    {0},
};

const struct command completion_command = {
    .name = "completion",
    .summary = "Print a script that completes commands, flags and values in a shell.",
    .usage = "bash|zsh|fish",
    .flags = flags,
    .examples = examples,
    .first_word.choices = "bash zsh fish",
    .options_size = sizeof(struct options),
    .check = check,
    .run = print_script,
};

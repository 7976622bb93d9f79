#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/target.h"
#include "cli/flags/source_flags.h"
#include "session/probe_choice.h"

/* The next colon that may end FILE: one that is not half of C++'s "::". */
static const char *next_separator(const char *text)
{
    for (const char *colon = strchr(text, ':'); colon; colon = strchr(colon, ':')) {
        size_t len = strspn(colon, ":");

        if (len == 1)
            return colon[1] ? colon : NULL;
        colon += len;
    }
    return NULL;
}

static struct error *set_probe(void *settings, const struct flag *flag, const char *value)
{
    struct probe_config *probe = &((struct capture_options *)settings)->config.probe;

    (void)flag;
    if (probe->text)
        return error_new("only one function can be probed in a run");
    if (value[0] == ':' || !next_separator(value))
        return error_new("expected FILE:SYMBOL, such as ./server:parse or libc:write");
    probe->text = value;
    probe->file_fd = -1;
    return NULL;
}

static struct error *set_argument(void *settings, const struct flag *flag, const char *value)
{
    struct probe_config *probe = &((struct capture_options *)settings)->config.probe;
    unsigned long number = value[strspn(value, "0123456789")] ? 0 : strtoul(value, NULL, 10);

    (void)flag;
    if (number < 1 || number > PROBE_MAX_ARGUMENT)
        return error_new("expected an argument's position, from 1 to %d", PROBE_MAX_ARGUMENT);
    if (probe->argument && probe->argument != number)
        return error_new("only one argument can be recorded in a run");
    probe->argument = (uint32_t)number;
    return NULL;
}

static struct error *check(const struct capture_options *options)
{
    const struct probe_config *probe = &options->config.probe;

    if (!probe->text)
        return probe->argument ? error_new("--arg needs --probe FILE:SYMBOL") : NULL;
    if (options->has_frequency)
        return error_new("--probe records every call, so it cannot go with -F");
    if (options->config.include_idle)
        return error_new("--probe records calls and not CPU time, so it cannot go with --idle");
    return NULL;
}

/* Both FILE and SYMBOL may hold colons, so each split is tried, the longest FILE first. */
static struct error *open_file(const char *text, const struct id_list *pids, struct named_file *out,
                               const char **symbol)
{
    AUTO_VEC VEC(const char *) colons = {0};
    AUTO_ERROR struct error *failure = NULL;

    for (const char *colon = next_separator(text); colon; colon = next_separator(colon + 1))
        VEC_PUSH(&colons, colon);
    while (colons.len) {
        const char *colon = colons.items[--colons.len];
        AUTO_FREE char *name = xasprintf("%.*s", (int)(colon - text), text);
        AUTO_ERROR struct error *error = named_file_open(name, pids, out);

        *symbol = colon + 1;
        if (!error)
            return NULL;
        if (!failure)
            failure = TAKE(error);
    }
    return TAKE(failure);
}

static struct error *resolve(struct capture_options *options, const struct notice_sink *notices)
{
    struct probe_config *probe = &options->config.probe;
    struct function_source source = {NULL, options->debug, notices};
    AUTO(named_file_close) struct named_file file = NAMED_FILE_NONE;
    AUTO_VEC struct id_list pids = {0};
    const char *symbol = "";

    if (!probe->text)
        return NULL;
    if (text_starts_with(probe->text, PROBE_KERNEL ":"))
        return probe_choose(&source, probe->text + strlen(PROBE_KERNEL ":"), probe);
    TRY(target_check(&options->config.target));
    target_list_processes(&options->config.target, &pids);
    TRY(open_file(probe->text, &pids, &file, &symbol));
    source.file = &file;
    TRY(probe_choose(&source, symbol, probe));
    if (pids.len && !file.is_mapped)
        notice(notices, NOTICE_WARNING,
               "the target has not loaded %s: there are no calls until it does", file.path);
    if (file.other_pid)
        notice(notices, NOTICE_WARNING,
               "PID %u has loaded another file of that name than %s, which alone is probed",
               file.other_pid, file.path);
    probe->file_fd = TAKE_FD(file.fd);
    return NULL;
}

static void release(struct capture_options *options)
{
    struct probe_config *probe = &options->config.probe;

    if (probe->text)
        fd_close(&probe->file_fd);
    free((char *)TAKE(probe->kernel_symbol));
}

static const struct flag flags[] = {
    {"probe", 0, "FILE:SYMBOL", "record every call of this function; see `funcs`", .set = set_probe,
     .hint.kind = VALUE_FILE, .is_repeatable = true},
    {"arg", 0, "N", "with --probe: sum the Nth argument, and keep its values", .set = set_argument,
     .is_repeatable = true},
};

const struct source_flags probe_flags = {flags, ARRAY_LEN(flags), check, resolve, release};

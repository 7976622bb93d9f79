/* `view`: serves the viewer for files or for a store, until a signal comes. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/filter_flags.h"
#include "cli/inputs.h"
#include "cli/loop.h"
#include "cli/signals.h"
#include "format/input.h"
#include "store/store.h"
#include "web/site.h"

#define DEFAULT_LISTEN "127.0.0.1:0"

struct view_options {
    const char *store_folder;
    const char *sample_type;
    const char *listen;
    const char *token_file;
    bool waives_token;
    VEC(const char *) source_folders;
};

struct view {
    struct view_options options;
    struct filter_options filters;
    struct arguments arguments;
    struct http_address address;

    VEC(struct site_file) files;
    struct source_files sources;
    struct signals signals;
    struct event_base *loop;
    struct http_server *http;
    struct jobs *jobs;
    struct site *site;
};

static struct error *set_option(void *settings, const struct flag *flag, const char *value)
{
    struct view_options *options = settings;

    if (!strcmp(flag->name, "store"))
        options->store_folder = value;
    else if (!strcmp(flag->name, "sample-type"))
        options->sample_type = value;
    else if (!strcmp(flag->name, "source-dir"))
        VEC_PUSH(&options->source_folders, value);
    else if (!strcmp(flag->name, "listen"))
        options->listen = value;
    else if (!strcmp(flag->name, "token-file"))
        options->token_file = value;
    else
        options->waives_token = true;
    return NULL;
}

static const struct flag own[] = {
    {"store", 0, "DIR", "show an agent's store, in place of files", set_option},
    {"sample-type", 0, "NAME", "of a store: the intervals that have it, such as wall", set_option},
    {"source-dir", 0, "DIR", "show source from this folder; may be repeated", set_option},
    {"listen", 0, "ADDR:PORT", "where to listen (a free port of 127.0.0.1)", set_option},
    {"token-file", 0, "FILE", "ask for this token as the password", set_option},
    {"no-token", 0, NULL, "serve an address beyond loopback to anyone", set_option},
};

static const struct flag_group view_flags = {"Viewer", own, ARRAY_LEN(own), NULL};

static const struct flag_use flags[] = {
    {&view_flags, offsetof(struct view, options)},
    {&filter_flags, offsetof(struct view, filters)},
    {0},
};

static struct error *parse(char **argv, struct view *view)
{
    const struct view_options *options = &view->options;

    TRY(flags_parse(flags, view, argv, &view->arguments));
    if (view->arguments.wants_help)
        return NULL;
    for (char **word = view->arguments.rest; word && *word; word++)
        VEC_PUSH(&view->arguments.words, *word);
    if (!view->arguments.words.len && !options->store_folder)
        return error_new("view needs a profile's file, or --store DIR");
    if (view->arguments.words.len && options->store_folder)
        return error_new("view takes files or --store, not both");
    if (options->sample_type && !options->store_folder)
        return error_new("--sample-type goes with --store: for files, choose it in the page");
    TRY_CONTEXT(http_address_parse(options->listen, &view->address), "--listen");
    return http_address_check_exposure(&view->address,
                                       options->token_file || options->waives_token);
}

static struct error *load(struct view *view)
{
    int64_t from_ns, to_ns;

    VEC_FOR_EACH(folder, &view->options.source_folders)
        TRY(source_files_add_folder(&view->sources, *folder));
    VEC_FOR_EACH(path, &view->arguments.words) {
        struct site_file file = {.name = input_name(*path)};

        TRY(inputs_read(path, 1, view->filters.filter, &file.profile));
        VEC_PUSH(&view->files, file);
    }
    if (view->options.store_folder)
        TRY(store_read_span(view->options.store_folder, &from_ns, &to_ns));
    return NULL;
}

static struct error *listen_on_loop(struct view *view)
{
    static const struct http_route page = {.path = "/", .handle = site_serve_page};
    const struct site_config config = {
        .files = view->files.items,
        .file_count = view->files.len,
        .store_filter = view->filters.filter,
        .store_sample_type = view->options.sample_type,
        .sources = &view->sources,
    };
    AUTO_FREE char *token = NULL;

    if (view->options.token_file)
        TRY(http_token_read(view->options.token_file, &token));
    TRY(http_server_open(view->loop, &(struct http_server_config){view->address, &page, 1, NULL},
                         &view->http));
    http_server_set_token(view->http, token);
    view->jobs = jobs_new(view->loop);
    view->site = site_new(view->http, view->jobs, &config);
    site_set_store(view->site, view->options.store_folder);
    return NULL;
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct view *view = context;

    (void)fd, (void)what;
    if (signals_read(&view->signals).end_signal)
        event_base_loopbreak(view->loop);
}

static struct error *serve(struct view *view)
{
    TRY(load(view));
    /* Not before: until here a signal has to end a read that may be waiting on a pipe. */
    TRY(signals_take(&view->signals));
    TRY(loop_new(&view->loop));
    TRY(listen_on_loop(view));

    AUTO_FREE char *address = http_address_text(http_server_address(view->http));
    AUTO_EVENT struct event *watch =
        event_new(view->loop, view->signals.fd, EV_READ | EV_PERSIST, on_signal, view);

    if (!watch || event_add(watch, NULL))
        return error_new("cannot watch for signals");
    if (printf("http://%s/\n", address) < 0 || fflush(stdout))
        return error_errno(errno, "cannot print the viewer's address");
    console_say(&(struct console){0}, "Open that address in a browser. Ctrl-C ends the viewer.");
    return event_base_dispatch(view->loop) < 0 ? error_new("the event loop failed") : NULL;
}

static void view_free(struct view *view)
{
    http_server_free(view->http);
    site_free(view->site);
    jobs_free(view->jobs);
    loop_release(&view->loop);
    source_files_free(&view->sources);
    VEC_FOR_EACH(file, &view->files)
        profile_free(file->profile);
    VEC_FREE(&view->files);
    VEC_FREE(&view->arguments.words);
    VEC_FREE(&view->options.source_folders);
    filter_options_free(&view->filters);
}

static int run_view(char **argv)
{
    AUTO(view_free) struct view view = {.options.listen = DEFAULT_LISTEN};
    struct console console = {0};
    struct error *error = parse(argv, &view);

    if (error)
        return console_fail(&console, STATUS_USAGE, error);
    if (view.arguments.wants_help) {
        command_print_help(&view_command);
        return STATUS_DONE;
    }
    error = serve(&view);
    return error ? console_fail(&console, STATUS_FAILED, error) : STATUS_DONE;
}

static const struct example examples[] = {
    {"cbpfprof view --source-dir . cpu.pb.gz", "One profile, with its source lines"},
    {"cbpfprof view before.pb.gz after.pb.gz", "Two profiles, each alone or compared"},
    {"cbpfprof view --store /var/lib/cbpfprof", "The agent's history"},
    {0},
};

const struct command view_command = {
    .name = "view",
    .summary = "Explore profiles or a store in a browser.",
    .usage = "[FLAGS] FILE... | --store DIR",
    .flags = flags,
    .examples = examples,
    .run = run_view,
};

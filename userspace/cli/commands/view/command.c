/* `view`: serves the viewer for files or for a store, until a signal comes. */
#include <errno.h>
#include <stdio.h>

#include "base/loop.h"
#include "cli/commands.h"
#include "cli/flags/filter_flags.h"
#include "cli/inputs.h"
#include "cli/run/signals.h"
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
    struct call call;
    struct view_options options;
    struct filter_options filters;
    struct http_address address;

    VEC(struct named_profile) files;
    struct source_files sources;
    struct signals signals;
    struct event_base *loop;
    struct http_server *http;
    struct jobs *jobs;
    struct site *site;
};

static struct error *add_source_folder(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&((struct view_options *)settings)->source_folders, value);
    return NULL;
}

static const struct flag own[] = {
    {"store", 0, "DIR", "show an agent's store, in place of files",
     FLAG_TEXT(struct view_options, store_folder)},
    {"sample-type", 0, "NAME", "of a store: the intervals that have it, such as wall",
     FLAG_TEXT(struct view_options, sample_type)},
    {"source-dir", 0, "DIR", "show source from this folder; may be repeated",
     .set = add_source_folder, .is_repeatable = true},
    {"listen", 0, "ADDR:PORT", "where to listen (a free port of 127.0.0.1)",
     FLAG_TEXT(struct view_options, listen)},
    {"token-file", 0, "FILE", "ask for this token as the password",
     FLAG_TEXT(struct view_options, token_file)},
    {"no-token", 0, NULL, "serve anyone: other users, and other hosts",
     FLAG_SWITCH(struct view_options, waives_token)},
};

static const struct flag_group view_flags = {"Viewer", own, ARRAY_LEN(own), NULL};

static const struct flag_use flags[] = {
    {&view_flags, offsetof(struct view, options)},
    {&filter_flags, offsetof(struct view, filters)},
    {0},
};

static void set_defaults(void *view)
{
    ((struct view *)view)->options.listen = DEFAULT_LISTEN;
}

static struct error *check(void *context)
{
    struct view *view = context;
    const struct view_options *options = &view->options;

    if (!view->call.arguments.words.len && !options->store_folder)
        return error_new("view needs a profile's file, or --store DIR");
    if (view->call.arguments.words.len && options->store_folder)
        return error_new("view takes files or --store, not both");
    if (options->sample_type && !options->store_folder)
        return error_new("--sample-type goes with --store: for files, choose it in the page");
    TRY_CONTEXT(http_address_parse(options->listen, &view->address), "--listen");
    return http_address_check_exposure(&view->address,
                                       options->token_file || options->waives_token);
}

static struct error *load(struct view *view)
{
    struct notice_sink notices = console_sink(&view->call.console);
    struct input_options reading = {&notices, view->filters.filter, NULL, .needs_timeline = true,
                                    .takes_empty_heap = true};
    struct store_span span;

    VEC_FOR_EACH(folder, &view->options.source_folders)
        TRY(source_files_add_folder(&view->sources, *folder));
    VEC_FOR_EACH(path, &view->call.arguments.words) {
        struct named_profile file = {.name = input_name(*path)};

        TRY(inputs_read(path, 1, &reading, &file.profile));
        VEC_PUSH(&view->files, file);
    }
    if (view->options.store_folder)
        TRY(store_read_span(view->options.store_folder, &span));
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
    view->site = site_new(view->loop, view->http, view->jobs, &config);
    site_configure(view->site, view->options.store_folder, view->options.waives_token);
    return NULL;
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct view *view = context;

    (void)fd, (void)what;
    if (signals_read(&view->signals).end_signal)
        event_base_loopbreak(view->loop);
}

static struct error *serve(void *context)
{
    struct view *view = context;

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
    console_say(&view->call.console, "Open that address in a browser. Ctrl-C ends the viewer.");
    return event_base_dispatch(view->loop) < 0 ? error_new("the event loop failed") : NULL;
}

static void release(void *context)
{
    struct view *view = context;

    http_server_free(view->http);
    site_free(view->site);
    jobs_free(view->jobs);
    loop_release(&view->loop);
    source_files_free(&view->sources);
    VEC_FOR_EACH(file, &view->files)
        profile_free(file->profile);
    VEC_FREE(&view->files);
    VEC_FREE(&view->options.source_folders);
    filter_options_free(&view->filters);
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
    .first_word.kind = VALUE_FILE,
    .later_words.kind = VALUE_FILE,
    .options_size = sizeof(struct view),
    .set_defaults = set_defaults,
    .check = check,
    .run = serve,
    .release = release,
};

/* `agent`: sample for ever. This file has its settings and its signals. */
#include "agent/agent.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"
#include "cli/commands.h"
#include "cli/commands/agent/options.h"
#include "cli/run/signals.h"

struct service {
    char **argv;
    struct signals signals;
    struct log log;
    struct event_base *loop;
    struct event *signal_event;
    struct agent *agent;
    bool is_stopping;
};

static void set_log_level(struct service *service, const struct console *console)
{
    service->log.verbose = console->verbose;
    service->log.quiet = console->quiet;
}

static struct error *reload(struct service *service)
{
    struct agent_options *options = agent_options_new();
    AUTO_SETTINGS struct agent_settings *settings = &options->settings;
    struct notice_sink notices = log_sink(&service->log);

    TRY(agent_options_load(options, service->argv));
    agent_options_warn(options, &notices);
    TRY(symbol_options_prepare(&options->symbols));
    TRY(agent_check_reload(service->agent, settings));
    /* A probe cannot have changed, and the search for its file could block. */
    if (!settings->capture->probe.text)
        TRY(capture_options_resolve(&options->capture, &options->symbols.debug, &notices));
    TRY(agent_reload(service->agent, settings));
    set_log_level(service, &options->console);
    return NULL;
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct service *service = context;
    struct signalfd_siginfo info;

    (void)what;
    if (read(fd, &info, sizeof(info)) != sizeof(info) || service->is_stopping)
        return;
    if (info.ssi_signo == SIGHUP) {
        struct error *error = reload(service);

        if (error)
            agent_note_failed_reload(service->agent, error);
    } else if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT) {
        service->is_stopping = true;
        agent_stop(service->agent);
    }
}

static struct error *start(struct service *service, struct agent_options *options)
{
    struct notice_sink notices = log_sink(&service->log);

    set_log_level(service, &options->console);
    config_check_variables(&options->config, &notices);
    agent_options_warn(options, &notices);
    TRY(symbol_options_prepare(&options->symbols));
    TRY(capture_options_resolve(&options->capture, &options->symbols.debug, &notices));
    TRY(loop_new(&service->loop));
    log_output_attach(&service->log.output, service->loop);
    service->signal_event =
        event_new(service->loop, service->signals.fd, EV_READ | EV_PERSIST, on_signal, service);
    if (!service->signal_event || event_add(service->signal_event, NULL))
        return error_new("cannot watch for signals");
    return agent_start(service->loop, &options->settings, &service->log, &service->agent);
}

static int serve(struct service *service)
{
    AUTO_ERROR struct error *error = event_base_dispatch(service->loop) < 0
                                         ? error_errno(errno, "the event loop failed")
                                         : agent_finish(service->agent);

    if (error)
        log_error(&service->log, "%s", error->message);
    return error ? STATUS_FAILED : STATUS_DONE;
}

static void service_free(struct service *service)
{
    agent_free(service->agent);
    log_output_close(&service->log.output);
    loop_release_event(&service->signal_event);
    loop_release(&service->loop);
    fd_close(&service->signals.fd);
}

static struct error *run_agent(void *context)
{
    struct call *call = context;
    AUTO(service_free) struct service service = {.argv = call->argv};
    struct agent_options *options = agent_options_new();
    AUTO_SETTINGS struct agent_settings *settings = &options->settings;

    signal(SIGHUP, SIG_DFL); /* it only reloads, so it is wanted under nohup too */
    TRY(signals_take(&service.signals));
    TRY(call_blame_usage(call, agent_options_load(options, call->argv)));
    TRY(start(&service, options));
    agent_settings_release(&settings);
    call->status = serve(&service);
    return NULL;
}

static const struct example examples[] = {
    {"sudo cbpfprof agent --store /var/lib/cbpfprof --listen 127.0.0.1:7071",
     "Keep a week of history, and serve it on this host"},
    {"sudo cbpfprof agent --push-pyroscope http://pyroscope:4040 --label env=prod",
     "Send a profile every 10 seconds"},
    {"sudo cbpfprof agent --config /etc/cbpfprof/agent.yaml", "Settings that SIGHUP reloads"},
    {0},
};

const struct command agent_command = {
    .name = "agent",
    .summary = "Sample for ever: store, push and serve profiles.",
    .usage = "[FLAGS]",
    .flags = agent_flags,
    .examples = examples,
    .sets_own_flags = true,
    .options_size = sizeof(struct call),
    .run = run_agent,
};

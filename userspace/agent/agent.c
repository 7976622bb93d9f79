/* The interval timer and the server both cut pieces. Each piece is labelled and shown to the
 * server; those of one interval are then merged, stored and pushed. */
#include "agent/agent.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "agent/heap/oom_folder.h"
#include "agent/pieces.h"
#include "agent/privileges.h"
#include "capture/capture.h"
#include "capture/mode.h"
#include "capture/sources/heap/preload_probes.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/probes.h"
#include "profile/relabel.h"
#include "profile/streams.h"
#include "store/store_helper.h"

#define STALL_INTERVALS 3
#define STALL_MARGIN_NS (300 * NS_PER_SECOND)
#define STOP_CHECK_NS (20 * NS_PER_MS)
#define TRIM_GAP_NS (5 * NS_PER_SECOND)

/* Together they stay under the 30 seconds that Kubernetes allows. */
#define NAMES_PATIENCE_NS (20 * NS_PER_SECOND)
#define PUSH_PATIENCE_NS (3 * NS_PER_SECOND)

struct agent {
    struct event_base *loop;
    struct log *log;
    struct notice_sink notices;
    struct agent_settings *settings;

    struct pieces *pieces;
    struct heap_readings heap;
    bool has_outdated_reading; /* so the open interval ends with a new one */
    struct oom_kills *oom_kills;
    char *oom_folder;
    struct store_helper *store; /* each from here to `pods` may be NULL */
    struct server *server;
    struct pusher *pushers[PUSH_PROTOCOL_COUNT];
    struct pods *pods;

    struct profile_merger *merger; /* only while an interval has come in part */
    int64_t merged_from_unix_ns;
    int64_t merged_duration_ns;

    struct event *cut_timer;
    struct event *stop_timer;
    uint64_t origin_ns;   /* of the intervals; these four are CLOCK_MONOTONIC */
    uint64_t finished_ns; /* of the latest interval */
    uint64_t trimmed_ns;
    uint64_t give_up_ns; /* 0 until we stop */
    bool is_wound_down;

    uint64_t intervals;
    uint64_t stream_samples[STREAM_COUNT];
    uint64_t reloads;
    uint64_t reload_failures;
    uint64_t reported_losses[LOSS_REASON_COUNT];
    uint64_t reported_untracked_blocks;
};

static void report_losses(struct agent *agent)
{
    static const char *const causes[] = {
#define X(name, key, text) text,
        LOSS_REASONS(X)
#undef X
    };
    struct session_stats stats;

    pieces_read_stats(agent->pieces, &stats);
    for (size_t i = 0; i < LOSS_REASON_COUNT; i++) {
        if (stats.lost[i] > agent->reported_losses[i])
            notice(&agent->notices, NOTICE_WARNING, "samples lost so far because %s: %" PRIu64,
                   causes[i], stats.lost[i]);
        agent->reported_losses[i] = stats.lost[i];
    }
    if (stats.heap.untracked_blocks > agent->reported_untracked_blocks)
        notice(&agent->notices, NOTICE_WARNING,
               "sampled blocks that do not count as in use, because their table or the ring buffer "
               "was full: %" PRIu64 "; raise --heap-blocks",
               stats.heap.untracked_blocks);
    agent->reported_untracked_blocks = stats.heap.untracked_blocks;
}

/* Pyroscope's second storage adds up all levels in a step of its chart. So a receiver gets only the
 * levels that come at the regular pace, however many readings our clients ask for. */
static void push_streams(struct pusher *pusher, const struct profile *profile, bool with_levels)
{
    for (size_t i = 0; i < streams_count(profile); i++) {
        AUTO_STREAM_VIEW struct profile *view = stream_view_new(profile, i);

        if (!with_levels && levels_are_read(view)) {
            levels_set_unread(view);
            levels_prune(view);
        }
        pusher_add(pusher, view);
    }
}

static void finish_interval(struct agent *agent, const struct profile *profile, bool pushes_levels)
{
    if (agent->store)
        store_helper_append(agent->store, profile);
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        if (agent->pushers[i])
            push_streams(agent->pushers[i], profile, pushes_levels);
    }
    report_losses(agent);
    agent->intervals++;
    for (enum stream_id id = 0; id < STREAM_COUNT; id++)
        agent->stream_samples[id] += stream_sample_total(profile, id);
    agent->finished_ns = clock_ns(CLOCK_MONOTONIC);
    if (agent->give_up_ns && !pieces_waiting(agent->pieces))
        agent->give_up_ns = agent->finished_ns + PUSH_PATIENCE_NS;
}

static void merge_piece(struct agent *agent, const struct profile *piece)
{
    if (!agent->merger) {
        agent->merger = profile_merger_new(NULL);
        agent->merged_from_unix_ns = piece->time_ns;
        agent->merged_duration_ns = 0;
    }
    agent->merged_duration_ns += piece->duration_ns;

    AUTO_ERROR struct error *error = profile_merger_add(agent->merger, piece);

    if (error)
        notice(&agent->notices, NOTICE_WARNING, "part of an interval is lost: %s", error->message);
}

static struct profile *take_merged(struct agent *agent)
{
    struct profile *whole = profile_merger_take(agent->merger);

    profile_merger_free(TAKE(agent->merger));
    whole->time_ns = agent->merged_from_unix_ns;
    whole->duration_ns = agent->merged_duration_ns;
    return whole;
}

/* An interval's blocks lie between some that live on, so free() alone would leave the heap at the
 * size of the busiest interval there has ever been. */
static void trim_heap(struct agent *agent)
{
    if (agent->finished_ns - agent->trimmed_ns < TRIM_GAP_NS)
        return;
    agent->trimmed_ns = agent->finished_ns;
    malloc_trim(0);
}

static void on_piece(void *context, struct piece piece)
{
    struct agent *agent = context;
    AUTO_PROFILE struct profile *profile = piece.profile;

    if (agent->pods)
        pods_label(agent->pods, profile);
    if (agent->settings->labels.len)
        profile_label_all(profile, &agent->settings->labels);
    probes_label(profile, agent->settings->capture->probe.text,
                 agent->settings->capture->probe.argument);
    rewrite_profile(profile, agent->settings->rewrite);
    heap_readings_note_piece(&agent->heap, profile);
    oom_kills_note_piece(agent->oom_kills, piece.number, profile, agent->oom_folder);
    if (agent->server)
        server_note_piece(agent->server, piece.number, profile);
    if (agent->merger || !piece.ends_interval) {
        merge_piece(agent, profile);
        profile_release(&profile);
    }
    if (!piece.ends_interval)
        return;
    if (!profile)
        profile = take_merged(agent);
    finish_interval(agent, profile, piece.is_regular_reading);
    profile_release(&profile);
    trim_heap(agent);
}

static void on_oom_kill(void *context, uint32_t pid, const char *comm)
{
    oom_kills_note(((struct agent *)context)->oom_kills, pid, comm);
}

/* Intervals are counted from their origin, so they cannot drift. Those that passed while we could
 * not run become one long interval. */
static void arm_cut_timer(struct agent *agent)
{
    uint64_t interval_ns = agent->settings->interval_ns;
    uint64_t into_ns = (clock_ns(CLOCK_MONOTONIC) - agent->origin_ns) % interval_ns;

    /* Rounded up, and past libevent's own rounding: firing early would cut twice. */
    const struct timeval delay = timeval_from_ns(interval_ns - into_ns + 2000);

    event_add(agent->cut_timer, &delay);
}

static void on_cut_timer(evutil_socket_t fd, short what, void *context)
{
    struct agent *agent = context;

    (void)fd, (void)what;
    arm_cut_timer(agent);
    if (heap_readings_take_turn(&agent->heap, clock_ns(CLOCK_MONOTONIC),
                                agent->settings->interval_ns, agent->settings->heap_interval_ns))
        pieces_want_reading(agent->pieces, true);
    if (agent->has_outdated_reading)
        pieces_want_reading(agent->pieces, false);
    agent->has_outdated_reading = false;
    pieces_cut(agent->pieces, true);
}

static void begin_intervals(struct agent *agent)
{
    agent->origin_ns = agent->finished_ns = clock_ns(CLOCK_MONOTONIC);
    arm_cut_timer(agent);
}

static uint64_t cut_for_server(void *context, bool reads_heaps)
{
    struct agent *agent = context;

    if (reads_heaps)
        pieces_want_reading(agent->pieces, false);
    return pieces_cut(agent->pieces, false);
}

/* That reading still has the dead process, so the interval ends with one that replaces it. */
static uint64_t cut_for_oom_kill(void *context)
{
    struct agent *agent = context;

    agent->has_outdated_reading = true;
    pieces_want_reading(agent->pieces, false);
    return pieces_cut(agent->pieces, false);
}

static void read_status(void *context, struct agent_status *out)
{
    struct agent *agent = context;

    *out = (struct agent_status){
        .is_ready = !agent->give_up_ns,
        .is_stalled = clock_ns(CLOCK_MONOTONIC) - agent->finished_ns >
                      STALL_INTERVALS * agent->settings->interval_ns + STALL_MARGIN_NS,
        .measures = capture_measures(agent->settings->capture),
        .intervals = agent->intervals,
        .stream_samples = agent->settings->mode_key ? NULL : agent->stream_samples,
        .profiles_awaiting_names = pieces_waiting(agent->pieces),
        .reloads = agent->reloads,
        .reload_failures = agent->reload_failures,
        .has_heap = agent->settings->capture->heap.is_on,
        .heap = agent->heap,
        .oom = oom_kills_read_stats(agent->oom_kills),
        .has_store = agent->store != NULL,
        .has_pods = agent->pods != NULL,
    };
    pieces_read_stats(agent->pieces, &out->session);
    if (agent->store)
        out->store = store_helper_read_stats(agent->store);
    if (agent->pods)
        out->pods = pods_read_stats(agent->pods);
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        out->has_push[i] = agent->pushers[i] != NULL;
        if (agent->pushers[i])
            out->push[i] = pusher_read_stats(agent->pushers[i]);
    }
}

static uint64_t queued_requests(const struct agent *agent, size_t protocol)
{
    return agent->pushers[protocol] ? pusher_read_stats(agent->pushers[protocol]).queued_requests
                                    : 0;
}

static void on_stop_timer(evutil_socket_t fd, short what, void *context)
{
    struct agent *agent = context;
    uint64_t left = pieces_waiting(agent->pieces) + oom_kills_waiting(agent->oom_kills);

    (void)fd, (void)what;
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++)
        left += queued_requests(agent, i);
    if (agent->server)
        left += server_open_requests(agent->server);
    /* One more period lets the last replies out. */
    if ((!left && agent->is_wound_down) || clock_ns(CLOCK_MONOTONIC) >= agent->give_up_ns)
        event_base_loopbreak(agent->loop);
    agent->is_wound_down = !left;
}

static void close_pusher(struct agent *agent, size_t protocol)
{
    if (!agent->pushers[protocol])
        return;

    struct push_stats left = pusher_read_stats(agent->pushers[protocol]);

    if (left.queued_requests)
        notice(&agent->notices, NOTICE_WARNING,
               "requests to %s that were never sent: %" PRIu64 ", with %" PRIu64 " samples",
               push_protocol_name(protocol), left.queued_requests, left.queued_samples);
    pusher_free(TAKE(agent->pushers[protocol]));
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

static bool same_pods(const struct pods_config *a, const struct pods_config *b)
{
    return same_text(a->node, b->node) && same_text(a->api_url, b->api_url) &&
           same_text(a->credentials_folder, b->credentials_folder) &&
           same_text(a->log_folder, b->log_folder);
}

/* The clients that new settings need and the agent lacks. They are made before anything changes,
 * since that can fail. */
struct clients {
    struct pusher *pushers[PUSH_PROTOCOL_COUNT];
    struct pods *pods;
    bool replaces_pods;
};

static void clients_free(struct clients *clients)
{
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        if (clients->pushers[i])
            pusher_free(clients->pushers[i]);
    }
    if (clients->pods)
        pods_free(clients->pods);
}

static struct error *open_clients(struct agent *agent, const struct agent_settings *settings,
                                  struct clients *out)
{
    const struct pods_config *pods = &settings->pods;

    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        struct push_config config = agent_settings_push(settings, i);

        if (config.url && !agent->pushers[i])
            TRY(pusher_new(agent->loop, i, &config, &agent->notices, &out->pushers[i]));
    }
    out->replaces_pods = !agent->pods || !same_pods(pods, &agent->settings->pods);
    if (out->replaces_pods && (pods->node || pods->api_url || pods->log_folder))
        TRY(pods_new(agent->loop, pods, &agent->notices, &out->pods));
    return NULL;
}

static void adopt_clients(struct agent *agent, struct clients *clients)
{
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        struct push_config config = agent_settings_push(agent->settings, i);

        if (!config.url)
            close_pusher(agent, i);
        else if (agent->pushers[i])
            pusher_configure(agent->pushers[i], &config);
        else
            agent->pushers[i] = TAKE(clients->pushers[i]);
    }
    if (!clients->replaces_pods)
        return;
    if (agent->pods)
        pods_free(agent->pods);
    agent->pods = TAKE(clients->pods);
}

static struct error *open_store(struct agent *agent)
{
    const struct agent_settings *settings = agent->settings;

    if (!settings->store_folder)
        return NULL;
    if (agent->store)
        store_helper_close(TAKE(agent->store));
    return store_helper_open(agent->loop, settings->store_folder, &settings->store_limits,
                             &agent->notices, &agent->store);
}

/* A folder that the user did not choose is no reason to stop profiling. */
static struct error *check_oom_folder(struct agent *agent)
{
    AUTO_ERROR struct error *error =
        agent->settings->capture->heap.is_on ? oom_folder_prepare(agent->oom_folder) : NULL;

    if (error && agent->settings->oom_folder)
        return error_wrap(TAKE(error), "--oom-dir");
    if (error)
        notice(&agent->notices, NOTICE_WARNING,
               "no heap profile can be saved after a kill for lack of memory: %s; give --oom-dir",
               error->message);
    return NULL;
}

static struct error *start(struct agent *agent)
{
    struct agent_settings *settings = agent->settings;
    const struct server_hooks hooks = {cut_for_server, read_status, agent};
    AUTO(clients_free) struct clients clients = {0};
    AUTO_FREE char *capabilities = NULL;

    if (!agent->cut_timer || !agent->stop_timer)
        return error_new("cannot start the interval timer");
    TRY(open_store(agent));
    if (settings->server.listen)
        TRY(server_open(agent->loop, &settings->server, &hooks, &agent->notices, &agent->server));
    TRY(pieces_prepare(agent->pieces, settings));

    const struct duties duties = {settings->store_folder,
                                  settings->capture->heap.is_on && !preload_probes_use_links()};

    TRY(privileges_drop(&duties, &capabilities)); /* clients may start threads */
    TRY(open_store(agent));                       /* again, for a helper that lacks them too */
    TRY(check_oom_folder(agent));
    TRY(open_clients(agent, settings, &clients));
    adopt_clients(agent, &clients);
    pieces_switch(agent->pieces);
    begin_intervals(agent);

    AUTO_FREE char *mode = capture_mode_text(settings->capture);

    log_info(agent->log, "capabilities kept: %s", capabilities);
    log_info(agent->log, "started: cbpfprof %s, %s, a profile every %g s", CBPFPROF_VERSION, mode,
             (double)settings->interval_ns / NS_PER_SECOND);
    return NULL;
}

struct error *agent_start(struct event_base *loop, struct agent_settings *settings, struct log *log,
                          struct agent **out)
{
    struct agent *agent = xcalloc(1, sizeof(*agent));

    agent->loop = loop;
    agent->log = log;
    agent->notices = log_sink(log);
    agent->settings = agent_settings_hold(settings);
    agent->pieces =
        pieces_new(loop, &agent->notices, &(struct pieces_handlers){on_piece, on_oom_kill, agent});
    agent->oom_kills = oom_kills_new(loop, log, &(struct oom_kills_hooks){cut_for_oom_kill, agent});
    agent->oom_folder = settings->oom_folder ? xstrdup(settings->oom_folder)
                                             : oom_folder_default(settings->store_folder);
    agent->cut_timer = evtimer_new(loop, on_cut_timer, agent);
    agent->stop_timer = event_new(loop, -1, EV_PERSIST, on_stop_timer, agent);

    struct error *error = start(agent);

    if (error)
        agent_free(agent);
    else
        *out = agent;
    return error;
}

void agent_free(struct agent *agent)
{
    if (!agent)
        return;
    if (agent->server)
        server_free(agent->server);
    pieces_free(agent->pieces);
    oom_kills_free(agent->oom_kills);
    free(agent->oom_folder);
    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++)
        close_pusher(agent, i);
    if (agent->pods)
        pods_free(agent->pods);
    if (agent->store)
        store_helper_close(agent->store);
    if (agent->merger)
        profile_merger_free(agent->merger);
    if (agent->cut_timer)
        event_free(agent->cut_timer);
    if (agent->stop_timer)
        event_free(agent->stop_timer);
    agent_settings_release(&agent->settings);
    free(agent);
}

static struct error *prepare_session(struct agent *agent, struct agent_settings *settings)
{
    struct error *error = pieces_prepare(agent->pieces, settings);

    if (error && (error->errnum == EPERM || error->errnum == EACCES))
        return error_wrap(error, "the kept capabilities do not allow this, so it needs a restart");
    return error;
}

struct error *agent_check_reload(const struct agent *agent, const struct agent_settings *settings)
{
    const struct agent_settings *old = agent->settings;

    if (!same_text(settings->store_folder, old->store_folder))
        return error_new("a change of store needs a restart");
    if (!same_text(settings->server.listen, old->server.listen))
        return error_new("a change of listen needs a restart");
    if (!same_text(settings->oom_folder, old->oom_folder))
        return error_new("a change of oom-dir needs a restart");
    if (!same_text(settings->mode_key, old->mode_key))
        return error_new(
            "a change of event, count, off-cpu, wall, probe or their settings needs a restart");
    /* Setting a probe takes CAP_SYS_ADMIN, which we have dropped. */
    if (old->capture->probe.text && !same_text(settings->session_key, old->session_key))
        return error_new("with a probe, a change of what is sampled needs a restart");
    return NULL;
}

/* All of a reload that can fail. The server comes last, since its success takes effect. */
static struct error *prepare_reload(struct agent *agent, struct agent_settings *settings,
                                    struct clients *clients)
{
    const struct agent_settings *old = agent->settings;

    TRY(open_clients(agent, settings, clients));
    if (!same_text(settings->session_key, old->session_key))
        TRY(prepare_session(agent, settings));
    return agent->server ? server_configure(agent->server, &settings->server) : NULL;
}

/* The table of live blocks belongs to a sampler. A Go process keeps its own. */
static void restart_readings(struct agent *agent, const struct agent_settings *old)
{
    const struct agent_settings *settings = agent->settings;
    bool is_new_session = !same_text(settings->session_key, old->session_key);

    if (!old->capture->heap.is_on || settings->heap_interval_ns != old->heap_interval_ns)
        agent->heap.due_ns = 0;
    agent->has_outdated_reading |= is_new_session;
    if (!is_new_session || !old->capture->heap.is_on || !settings->capture->heap.is_on)
        return;
    agent->heap.resets++;
    log_warning(agent->log,
                "this reload loaded a new sampler, so the memory that native processes allocated "
                "before it no longer counts as in use; that of Go processes still does");
}

struct error *agent_reload(struct agent *agent, struct agent_settings *settings)
{
    AUTO(clients_free) struct clients clients = {0};
    struct error *error = prepare_reload(agent, settings, &clients);

    if (error) {
        pieces_abandon(agent->pieces);
        return error;
    }

    AUTO_SETTINGS struct agent_settings *old = agent->settings;

    agent->settings = agent_settings_hold(settings);
    adopt_clients(agent, &clients);
    if (agent->store)
        store_helper_set_limits(agent->store, &settings->store_limits);
    pieces_switch(agent->pieces);
    if (settings->interval_ns != old->interval_ns)
        begin_intervals(agent);
    restart_readings(agent, old);
    agent->reloads++;

    AUTO_FREE char *mode = capture_mode_text(settings->capture);

    log_info(agent->log, "reloaded: %s, a profile every %g s", mode,
             (double)settings->interval_ns / NS_PER_SECOND);
    return NULL;
}

void agent_note_failed_reload(struct agent *agent, struct error *error)
{
    agent->reload_failures++;
    log_error(agent->log, "reload failed, so the old settings stay: %s", error->message);
    error_free(error);
}

void agent_stop(struct agent *agent)
{
    const struct timeval period = timeval_from_ns(STOP_CHECK_NS);

    agent->give_up_ns = clock_ns(CLOCK_MONOTONIC) + NAMES_PATIENCE_NS;
    event_del(agent->cut_timer);
    event_add(agent->stop_timer, &period);
    if (agent->server)
        server_wind_down(agent->server);
    pieces_want_reading(agent->pieces, true);
    oom_kills_wind_down(agent->oom_kills, pieces_stop(agent->pieces));
}

struct error *agent_finish(struct agent *agent)
{
    struct session_stats stats;

    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++)
        close_pusher(agent, i);
    if (agent->store)
        store_helper_close(TAKE(agent->store));
    if (pieces_waiting(agent->pieces))
        return error_new("profiles that were lost, still waiting for names: %zu",
                         pieces_waiting(agent->pieces));
    pieces_read_stats(agent->pieces, &stats);
    log_info(agent->log, "stopped: %" PRIu64 " intervals, %" PRIu64 " samples", agent->intervals,
             stats.samples_taken);
    return NULL;
}

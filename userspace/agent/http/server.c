#include "agent/http/server.h"

#include <stdlib.h>
#include <string.h>

#include "agent/http/metrics.h"
#include "agent/http/server_profiles.h"
#include "base/clock.h"
#include "profile/levels.h"
#include "web/site.h"

struct server {
    struct server_hooks hooks;
    struct http_server *http;
    struct jobs *jobs;
    struct profile_requests *requests;
    struct site *site;
    char *store_folder;
    uint64_t start_unix_ns;
};

static struct agent_status read_status(const struct server *server)
{
    struct agent_status status = {0};

    server->hooks.read_status(server->hooks.context, &status);
    return status;
}

static void serve_index(void *context, struct http_exchange *exchange)
{
    static const uint8_t index[] =
        "cbpfprof " CBPFPROF_VERSION "\n\n"
        "/                                   the viewer, in a browser\n"
        "/debug/pprof/profile?seconds=30     the next seconds\n"
        "/debug/pprof/heap                   the memory in use now, with --collect heap\n"
        "/api/v1/profile?from=-15m&to=now    a range from the store\n"
        "/metrics                            for Prometheus\n"
        "/healthz                            liveness\n"
        "/readyz                             readiness\n\n"
        "Profiles also take format, focus, ignore, comm, pid and label.\n";

    (void)context;
    if (http_exchange_accepts(exchange, "text/html"))
        site_serve_page(NULL, exchange);
    else
        http_exchange_reply(exchange, 200, HTTP_PLAIN_TEXT,
                            (struct span){index, sizeof(index) - 1});
}

static void serve_live_as(void *context, struct http_exchange *exchange,
                          const struct format *format)
{
    struct server *server = context;

    if (read_status(server).is_ready)
        profile_requests_add(server->requests, exchange, &(struct query_route){.format = format});
    else
        http_exchange_say(exchange, 503, "the agent is not sampling");
}

static void serve_live(void *context, struct http_exchange *exchange)
{
    serve_live_as(context, exchange, format_by_name("pprof"));
}

static void serve_heap_as(struct server *server, struct http_exchange *exchange, const char *type)
{
    struct agent_status status = read_status(server);

    if (!status.has_heap)
        http_exchange_say(exchange, 404,
                          "the agent keeps no heap profiles: start it with --collect cpu,heap");
    else if (!status.is_ready)
        http_exchange_say(exchange, 503, "the agent is not sampling");
    else
        profile_requests_add(server->requests, exchange,
                             &(struct query_route){format_by_name("pprof"), .heap_type = type});
}

static void serve_heap(void *context, struct http_exchange *exchange)
{
    serve_heap_as(context, exchange, TYPE_INUSE_SPACE);
}

static void serve_allocations(void *context, struct http_exchange *exchange)
{
    serve_heap_as(context, exchange, TYPE_ALLOC_SPACE);
}

static void serve_stored(void *context, struct http_exchange *exchange)
{
    struct server *server = context;

    if (server->store_folder)
        profile_requests_add(
            server->requests, exchange,
            &(struct query_route){format_by_name("pprof"), .store_folder = server->store_folder});
    else
        http_exchange_say(exchange, 404, "the agent keeps no history: start it with --store DIR");
}

static void serve_metrics(void *context, struct http_exchange *exchange)
{
    const struct server *server = context;
    AUTO_BYTES struct bytes text = {0};
    const struct metrics metrics = {
        .agent = read_status(server),
        .footprint = footprint_read(),
        .http = http_server_read_stats(server->http),
        .profile_requests = profile_requests_count(server->requests),
        .query_jobs = jobs_count(server->jobs),
        .start_unix_ns = server->start_unix_ns,
    };

    metrics_write(&metrics, &text);
    http_exchange_reply(exchange, 200, METRICS_CONTENT_TYPE, bytes_span(&text));
}

static void serve_liveness(void *context, struct http_exchange *exchange)
{
    bool is_stalled = read_status(context).is_stalled;

    http_exchange_say(exchange, is_stalled ? 503 : 200, "%s", is_stalled ? "stalled" : "ok");
}

static void serve_readiness(void *context, struct http_exchange *exchange)
{
    bool is_ready = read_status(context).is_ready;

    http_exchange_say(exchange, is_ready ? 200 : 503, "%s", is_ready ? "ok" : "not ready");
}

static const struct http_route routes[] = {
    {.path = "/", .handle = serve_index},
    {.path = "/debug/pprof/profile", .handle = serve_live},
    {.path = "/debug/pprof/heap", .handle = serve_heap},
    {.path = "/debug/pprof/allocs", .handle = serve_allocations},
    {.path = "/api/v1/profile", .handle = serve_stored},
    {.path = "/metrics", .handle = serve_metrics, .audience = HTTP_FOR_MONITORS},
    {.path = "/healthz", .handle = serve_liveness, .audience = HTTP_FOR_ANYONE},
    {.path = "/readyz", .handle = serve_readiness, .audience = HTTP_FOR_ANYONE},
};

static struct error *check_exposure(const struct http_address *address,
                                    const struct server_config *config)
{
    return http_address_check_exposure(address, config->token_file || config->waives_token);
}

static struct error *parse_address(const struct server_config *config, struct http_address *out)
{
    TRY_CONTEXT(http_address_parse(config->listen, out), "--listen");
    return check_exposure(out, config);
}

struct error *server_config_check(const struct server_config *config)
{
    struct http_address address;

    return parse_address(config, &address);
}

struct error *server_configure(struct server *server, const struct server_config *config)
{
    AUTO_FREE char *token = NULL;

    /* The address that counts is the one in use, not the one that `config` may now name. */
    TRY(check_exposure(http_server_address(server->http), config));
    if (config->token_file)
        TRY(http_token_read(config->token_file, &token));
    http_server_set_token(server->http, token);
    free(server->store_folder);
    server->store_folder = config->store_folder ? xstrdup(config->store_folder) : NULL;
    site_configure(server->site, config->store_folder, config->waives_token);
    return NULL;
}

static struct error *start(struct server *server, struct event_base *loop,
                           const struct server_config *config)
{
    struct http_server_config http = {
        .routes = routes,
        .route_count = ARRAY_LEN(routes),
        .context = server,
    };

    TRY(parse_address(config, &http.address));
    TRY(http_server_open(loop, &http, &server->http));
    server->site = site_new(loop, server->http, server->jobs,
                            &(struct site_config){.serve_live = serve_live_as, .context = server});
    return server_configure(server, config);
}

struct error *server_open(struct event_base *loop, const struct server_config *config,
                          const struct server_hooks *hooks, const struct notice_sink *notices,
                          struct server **out)
{
    struct server *server = xcalloc(1, sizeof(*server));

    server->hooks = *hooks;
    server->start_unix_ns = clock_ns(CLOCK_REALTIME);
    server->jobs = jobs_new(loop);
    server->requests = profile_requests_new(loop, &server->hooks, server->jobs);

    struct error *error = start(server, loop, config);

    if (error) {
        server_free(server);
        return error;
    }

    AUTO_FREE char *address = http_address_text(http_server_address(server->http));

    notice(notices, NOTICE_INFO, "listening on http://%s", address);
    *out = server;
    return NULL;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    http_server_free(server->http);
    profile_requests_free(server->requests);
    site_free(server->site);
    jobs_free(server->jobs);
    free(server->store_folder);
    free(server);
}

void server_note_piece(struct server *server, uint64_t number, const struct profile *piece)
{
    profile_requests_note_piece(server->requests, number, piece);
}

void server_wind_down(struct server *server)
{
    profile_requests_end_early(server->requests);
}

size_t server_open_requests(const struct server *server)
{
    return profile_requests_count(server->requests);
}

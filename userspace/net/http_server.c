/* evhttp 2.1 says nothing of a connection until its request is whole, and nothing of a hang-up
 * while a reply is awaited. So each connection gets its record when evhttp asks us for a
 * bufferevent, with a deadline and a watch on the socket that are our own. Until the request is
 * whole we know only the bufferevent, which our reference keeps alive. */
#include "net/http_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

#define MAX_RECEIVED_BYTES (2 * HTTP_MAX_HEAD_BYTES)
#define LISTEN_BACKLOG 128
#define ACCEPT_RETRY_SECONDS 10

struct bound_route {
    const struct http_route *route;
    void *context;
};

struct http_exchange {
    TAILQ_ENTRY(http_exchange) link;
    struct http_server *server;
    struct bufferevent *stream;
    struct evhttp_connection *connection; /* NULL until its request is whole */
    struct evhttp_request *request;       /* only while it awaits its reply */
    struct event *timer;
    struct event *hang_up_watch;
    size_t received_bytes;
    struct bound_route bound; /* once its request is whole */
    bool is_admitted;
    bool is_guest;
    void (*on_abandon)(void *context);
    void *context;
};

struct http_server {
    struct event_base *loop;
    struct http_server_config config;
    VEC(struct bound_route) routes;
    struct evhttp *http;
    struct evconnlistener *listener; /* `http` owns it */
    struct event *accept_again;
    char *token;
    void (*judge)(void *context, struct http_exchange *exchange);
    void *judge_context;
    TAILQ_HEAD(, http_exchange) exchanges; /* oldest first */
    struct http_server_stats stats;
};

/* evhttp's own limits miss a chunk header that never ends, and a read watermark makes it spin. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    struct http_exchange *exchange = context;

    (void)input;
    exchange->received_bytes += change->n_added;
    if (exchange->received_bytes > MAX_RECEIVED_BYTES)
        event_active(exchange->timer, EV_TIMEOUT, 0);
}

static void stop_watching(struct http_exchange *exchange)
{
    if (exchange->hang_up_watch)
        event_free(TAKE(exchange->hang_up_watch));
}

static void forget(struct http_exchange *exchange)
{
    if (exchange->on_abandon)
        exchange->on_abandon(exchange->context);
    /* evhttp leaves to us a request that it has parted from a failed connection. */
    if (exchange->request && !evhttp_request_get_connection(exchange->request))
        evhttp_request_free(exchange->request);
    TAILQ_REMOVE(&exchange->server->exchanges, exchange, link);
    exchange->server->stats.connections--;
    stop_watching(exchange);
    evbuffer_remove_cb(bufferevent_get_input(exchange->stream), on_input, exchange);
    event_free(exchange->timer);
    bufferevent_decref(exchange->stream);
    free(exchange);
}

static void on_close(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    forget(context);
}

static void drop(struct http_exchange *exchange)
{
    exchange->server->stats.dropped++;
    if (exchange->connection) {
        evhttp_connection_free(exchange->connection);
    } else {
        /* As after any error of the socket, evhttp frees its connection, if it still has one. */
        bufferevent_trigger_event(exchange->stream, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
        forget(exchange);
    }
}

/* Whether both sides have ended a connection that never had a whole request. */
static bool ended_early(const struct http_exchange *exchange)
{
    struct pollfd socket = {.fd = bufferevent_getfd(exchange->stream)};

    return !exchange->connection && poll(&socket, 1, 0) > 0;
}

static void set_deadline(struct http_exchange *exchange, time_t seconds)
{
    event_add(exchange->timer, &(struct timeval){.tv_sec = seconds});
}

/* Silent connections give way to new ones, so that they cannot lock a probe out. */
static void make_room(struct http_server *server)
{
    struct http_exchange *oldest = NULL;

    for (struct http_exchange *next, *at = TAILQ_FIRST(&server->exchanges); at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (ended_early(at))
            forget(at);
        else if (!oldest && !at->is_admitted)
            oldest = at;
    }
    if (oldest && server->stats.connections > HTTP_MAX_CONNECTIONS)
        drop(oldest);
}

static void on_timer(evutil_socket_t fd, short what, void *exchange)
{
    (void)fd, (void)what;
    if (ended_early(exchange))
        forget(exchange);
    else
        drop(exchange);
}

static struct bufferevent *on_accept(struct event_base *loop, void *context)
{
    struct http_server *server = context;
    struct http_exchange *exchange = xcalloc(1, sizeof(*exchange));

    exchange->server = server;
    exchange->stream = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    exchange->timer = evtimer_new(loop, on_timer, exchange);
    if (!exchange->stream || !exchange->timer)
        abort(); /* out of memory */
    bufferevent_incref(exchange->stream);
    evbuffer_add_cb(bufferevent_get_input(exchange->stream), on_input, exchange);
    TAILQ_INSERT_TAIL(&server->exchanges, exchange, link);
    server->stats.connections++;
    set_deadline(exchange, HTTP_HEAD_TIMEOUT_SECONDS);
    /* One connection a turn of the loop: a flood must not starve other events. */
    evconnlistener_disable(server->listener);
    event_active(server->accept_again, EV_TIMEOUT, 0);
    return exchange->stream;
}

/* Out of descriptors, the socket stays readable and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    evconnlistener_disable(listener);
}

/* Runs after each accept, and every ACCEPT_RETRY_SECONDS. */
static void on_accept_again(evutil_socket_t fd, short what, void *context)
{
    struct http_server *server = context;

    (void)fd, (void)what;
    make_room(server);
    evconnlistener_enable(server->listener);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct http_exchange *exchange = context;
    char stray[1024];
    ssize_t len = recv(fd, stray, sizeof(stray), MSG_DONTWAIT);

    (void)what;
    if (len < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    exchange->received_bytes += len > 0 ? (size_t)len : 0;
    if (len <= 0 || exchange->received_bytes > MAX_RECEIVED_BYTES)
        evhttp_connection_free(exchange->connection);
}

void http_exchange_defer(struct http_exchange *exchange, void (*on_abandon)(void *context),
                         void *context)
{
    exchange->on_abandon = on_abandon;
    exchange->context = context;
    exchange->hang_up_watch = event_new(exchange->server->loop, bufferevent_getfd(exchange->stream),
                                        EV_READ | EV_PERSIST, on_readable, exchange);
    if (exchange->hang_up_watch)
        event_add(exchange->hang_up_watch, NULL);
}

static void send_reply(struct http_exchange *exchange, int status, const char *content_type)
{
    struct evhttp_request *request = TAKE(exchange->request);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    struct evbuffer *body = evhttp_request_get_output_buffer(request);

    exchange->on_abandon = NULL;
    stop_watching(exchange);
    set_deadline(exchange, HTTP_REPLY_TIMEOUT_SECONDS);
    evhttp_add_header(headers, "Content-Type", content_type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Connection", "close");
    if (status >= 400)
        evhttp_add_header(headers, "X-Go-Pprof", "1"); /* pprof then shows the body */
    if (status == 401)
        evhttp_add_header(headers, "WWW-Authenticate", "Basic realm=\"cbpfprof\"");
    if (status == 405)
        evhttp_add_header(headers, "Allow", "GET, HEAD");
    if (status == 429)
        evhttp_add_header(headers, "Retry-After", "1");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, evbuffer_get_length(body));
    evhttp_send_reply(request, status, status == 429 ? "Too Many Requests" : NULL, NULL);
}

void http_exchange_reply(struct http_exchange *exchange, int status, const char *content_type,
                         struct span body)
{
    if (body.len)
        evbuffer_add(evhttp_request_get_output_buffer(exchange->request), body.data, body.len);
    send_reply(exchange, status, content_type);
}

void http_exchange_reply_file(struct http_exchange *exchange, int status, const char *content_type,
                              int fd)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(exchange->request);
    AUTO_FD int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct stat file;

    evbuffer_set_flags(body, EVBUFFER_FLAG_DRAINS_TO_FD);
    if (copy < 0 || fstat(copy, &file) ||
        (file.st_size && evbuffer_add_file(body, TAKE_FD(copy), 0, file.st_size)))
        http_exchange_say(exchange, 500, "cannot send the reply: %s", strerror(errno));
    else
        send_reply(exchange, status, content_type);
}

void http_exchange_say(struct http_exchange *exchange, int status, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    AUTO_FREE char *line = text_for_terminal(text);

    evbuffer_add_printf(evhttp_request_get_output_buffer(exchange->request), "%s\n", line);
    send_reply(exchange, status, HTTP_PLAIN_TEXT);
}

struct error *http_exchange_parameters(struct http_exchange *exchange,
                                       struct error *(*take)(void *context, const char *name,
                                                             const char *value),
                                       void *context)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(exchange->request));
    struct evkeyvalq parameters;
    struct evkeyval *parameter;
    struct error *error = NULL;

    if (!query)
        return NULL;
    if (strstr(query, "%00") || evhttp_parse_query_str(query, &parameters))
        return error_new("the query is not NAME=VALUE&NAME=VALUE");
    TAILQ_FOREACH(parameter, &parameters, next)
    {
        if ((error = take(context, parameter->key, parameter->value)))
            break;
    }
    evhttp_clear_headers(&parameters);
    return error;
}

bool http_exchange_accepts(struct http_exchange *exchange, const char *content_type)
{
    const char *types =
        evhttp_find_header(evhttp_request_get_input_headers(exchange->request), "Accept");

    return types && strcasestr(types, content_type);
}

void http_exchange_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(exchange->request), name, value);
}

void http_server_add_routes(struct http_server *server, const struct http_route *routes,
                            size_t count, void *context)
{
    for (size_t i = 0; i < count; i++)
        VEC_PUSH(&server->routes, {&routes[i], context});
}

static struct bound_route find_route(const struct http_server *server, const char *path)
{
    VEC_FOR_EACH(bound, &server->routes) {
        if (path && !strcmp(bound->route->path, path))
            return *bound;
    }
    return (struct bound_route){0};
}

struct error *http_exchange_peer(struct http_exchange *exchange, struct tcp_peer *out)
{
    return tcp_peer_find(bufferevent_getfd(exchange->stream), out);
}

void http_exchange_admit(struct http_exchange *exchange)
{
    exchange->on_abandon = NULL;
    stop_watching(exchange);
    exchange->is_admitted = true;
    exchange->bound.route->handle(exchange->bound.context, exchange);
}

void http_exchange_admit_guest(struct http_exchange *exchange)
{
    exchange->is_guest = true;
    http_exchange_admit(exchange);
}

bool http_exchange_is_guest(const struct http_exchange *exchange)
{
    return exchange->is_guest;
}

void http_exchange_deny(struct http_exchange *exchange, const char *reason)
{
    exchange->server->stats.denied++;
    http_exchange_say(exchange, 403, "%s", reason);
}

static void dispatch(struct http_server *server, struct http_exchange *exchange)
{
    struct evhttp_request *request = exchange->request;
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    const char *host = evhttp_find_header(headers, "Host");

    exchange->bound =
        find_route(server, evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));

    const struct http_route *route = exchange->bound.route;

    if (host && http_address_is_loopback(&server->config.address) && !http_host_is_loopback(host)) {
        http_exchange_deny(exchange, "the Host header must be localhost or a loopback address");
    } else if (server->token && !(route && route->audience == HTTP_FOR_ANYONE) &&
               !http_token_matches(server->token, evhttp_find_header(headers, "Authorization"))) {
        server->stats.denied++;
        http_exchange_say(exchange, 401, "send the token, as a Bearer token or a Basic password");
    } else if (!route) {
        http_exchange_say(exchange, 404, "no such route: / lists them");
    } else if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        http_exchange_say(exchange, 405, "only GET and HEAD are served");
    } else if (!server->token && server->judge && route->audience == HTTP_FOR_TRUSTED) {
        server->judge(server->judge_context, exchange);
    } else {
        http_exchange_admit(exchange);
    }
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http_server *server = context;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct http_exchange *exchange;

    server->stats.requests++;
    TAILQ_FOREACH(exchange, &server->exchanges, link)
    {
        if (exchange->stream == evhttp_connection_get_bufferevent(connection)) {
            evhttp_connection_set_closecb(connection, on_close, exchange);
            exchange->connection = connection;
            exchange->request = request;
            event_del(exchange->timer);
            dispatch(server, exchange);
            return;
        }
    }
    evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
}

/* Puts the real address in `address`. Returns -1 and sets errno on failure. */
static int open_socket(struct http_address *address)
{
    const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    AUTO_FD int fd = socket(address->any.sa_family, type, 0);

    if (fd < 0 && errno == EAFNOSUPPORT && address->omits_host) {
        address->v4 =
            (struct sockaddr_in){.sin_family = AF_INET, .sin_port = address->v6.sin6_port};
        fd = socket(AF_INET, type, 0);
    }
    if (fd < 0)
        return -1;

    bool is_v6 = address->any.sa_family == AF_INET6;
    socklen_t len = is_v6 ? sizeof(address->v6) : sizeof(address->v4);

    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        (is_v6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int))) ||
        bind(fd, &address->any, len) || listen(fd, LISTEN_BACKLOG) ||
        getsockname(fd, &address->any, &len))
        return -1;
    return TAKE_FD(fd);
}

static struct error *start(struct http_server *server)
{
    AUTO_FREE char *name = http_address_text(&server->config.address);
    int fd = open_socket(&server->config.address);

    if (fd < 0)
        return error_errno(errno, "cannot listen on %s", name);
    server->http = evhttp_new(server->loop);
    server->accept_again = event_new(server->loop, -1, EV_PERSIST, on_accept_again, server);
    server->listener = evconnlistener_new(server->loop, NULL, NULL,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!server->http || !server->accept_again || !server->listener ||
        !evhttp_bind_listener(server->http, server->listener))
        abort(); /* out of memory */
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    event_add(server->accept_again, &(struct timeval){.tv_sec = ACCEPT_RETRY_SECONDS});
    evhttp_set_max_headers_size(server->http, HTTP_MAX_HEAD_BYTES);
    evhttp_set_max_body_size(server->http, KIB);
    evhttp_set_bevcb(server->http, on_accept, server);
    evhttp_set_gencb(server->http, on_request, server);
    return NULL;
}

struct error *http_server_open(struct event_base *loop, const struct http_server_config *config,
                               struct http_server **out)
{
    struct http_server *server = xcalloc(1, sizeof(*server));

    server->loop = loop;
    server->config = *config;
    TAILQ_INIT(&server->exchanges);
    http_server_add_routes(server, config->routes, config->route_count, config->context);

    struct error *error = start(server);

    if (error)
        http_server_free(server);
    else
        *out = server;
    return error;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    if (server->http)
        evhttp_free(server->http);
    for (struct http_exchange *next, *left = TAILQ_FIRST(&server->exchanges); left; left = next) {
        next = TAILQ_NEXT(left, link);
        forget(left);
    }
    if (server->accept_again)
        event_free(server->accept_again);
    VEC_FREE(&server->routes);
    free(server->token);
    free(server);
}

void http_server_set_token(struct http_server *server, const char *token)
{
    free(server->token);
    server->token = token ? xstrdup(token) : NULL;
}

void http_server_set_gate(struct http_server *server,
                          void (*judge)(void *context, struct http_exchange *exchange),
                          void *context)
{
    server->judge = judge;
    server->judge_context = context;
}

const struct http_address *http_server_address(const struct http_server *server)
{
    return &server->config.address;
}

struct http_server_stats http_server_read_stats(const struct http_server *server)
{
    return server->stats;
}

/* A guarded HTTP server on the caller's loop. It checks the Host header and who asks, and limits
 * the size, time and number of requests, so that a route sees only a well-formed GET that is
 * allowed. A connection carries one request. The process must block or ignore SIGPIPE. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "net/http_access.h"
#include "net/tcp_peer.h"

#define HTTP_MAX_CONNECTIONS 64
#define HTTP_MAX_HEAD_BYTES (16 * KIB)
#define HTTP_HEAD_TIMEOUT_SECONDS 5
#define HTTP_REPLY_TIMEOUT_SECONDS 60

#define HTTP_PLAIN_TEXT "text/plain; charset=utf-8"
#define HTTP_HTML "text/html; charset=utf-8"
#define HTTP_JSON "application/json"
#define HTTP_BINARY "application/octet-stream"

struct event_base;
struct http_server;

/* One request. It lasts until a reply is given, or until its `on_abandon` has run. */
struct http_exchange;

enum http_audience {
    HTTP_FOR_TRUSTED,  /* the token; without one, whom the gate admits */
    HTTP_FOR_MONITORS, /* the token; without one, anyone */
    HTTP_FOR_ANYONE,
};

struct http_route {
    const char *path;
    enum http_audience audience;

    /* Either replies, or calls http_exchange_defer. */
    void (*handle)(void *context, struct http_exchange *exchange);
};

struct http_server_config {
    struct http_address address;
    const struct http_route *routes; /* must outlive the server */
    size_t route_count;
    void *context;
};

struct http_server_stats {
    uint64_t connections; /* open now */
    uint64_t requests;
    uint64_t denied;  /* for their Host, their token or their user */
    uint64_t dropped; /* connections that were too slow, too large or too many */
};

MUST_USE struct error *http_server_open(struct event_base *loop,
                                        const struct http_server_config *config,
                                        struct http_server **out);

/* Abandons every open exchange. */
void http_server_free(struct http_server *server);

/* More routes, with a context of their own. Both must outlive the server. */
void http_server_add_routes(struct http_server *server, const struct http_route *routes,
                            size_t count, void *context);

/* Copies `token`. With NULL, none is asked for. */
void http_server_set_token(struct http_server *server, const char *token);

/* `judge` has to admit or deny the exchange, or defer that. With NULL, the gate is open. */
void http_server_set_gate(struct http_server *server,
                          void (*judge)(void *context, struct http_exchange *exchange),
                          void *context);

/* With the real port, where 0 was asked for. */
const struct http_address *http_server_address(const struct http_server *server);

struct http_server_stats http_server_read_stats(const struct http_server *server);

/* These four are for the gate. To admit an exchange is to run its route. */
MUST_USE struct error *http_exchange_peer(struct http_exchange *exchange, struct tcp_peer *out);
void http_exchange_admit(struct http_exchange *exchange);
void http_exchange_admit_guest(struct http_exchange *exchange);
void http_exchange_deny(struct http_exchange *exchange, const char *reason);

/* A guest was let in for the profiles, and does not have the rights of the server's user. */
bool http_exchange_is_guest(const struct http_exchange *exchange);

/* Calls `take` for each parameter of the query, decoded and in order, until it fails. */
MUST_USE struct error *
http_exchange_parameters(struct http_exchange *exchange,
                         struct error *(*take)(void *context, const char *name, const char *value),
                         void *context);

/* Whether the Accept header names this very type. */
bool http_exchange_accepts(struct http_exchange *exchange, const char *content_type);

/* Adds a header to the reply that is given later. */
void http_exchange_add_header(struct http_exchange *exchange, const char *name, const char *value);

/* Promises a later reply. If the client hangs up first, `on_abandon` runs and must not reply. */
void http_exchange_defer(struct http_exchange *exchange, void (*on_abandon)(void *context),
                         void *context);

void http_exchange_reply(struct http_exchange *exchange, int status, const char *content_type,
                         struct span body);

/* Sends all of a file, without reading it into memory. `fd` is borrowed. */
void http_exchange_reply_file(struct http_exchange *exchange, int status, const char *content_type,
                              int fd);

/* One line of plain text. */
__attribute__((format(printf, 3, 4))) void http_exchange_say(struct http_exchange *exchange,
                                                             int status, const char *format, ...);

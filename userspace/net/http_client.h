/* HTTP and HTTPS requests that never block the loop. libcurl is loaded on first use.
 *
 * No redirect is followed, and no POST is ever repeated unasked. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/pairs.h"

struct event_base;
struct http_client;

struct http_reply {
    int status;          /* 0 where none came */
    const char *failure; /* NULL where the exchange was complete. It holds no secret. */
    struct span body;    /* empty with `on_data` and a status of 200 */
    uint64_t retry_after_ns;
    bool has_timed_out;
    bool was_sent; /* all of a POST's body left, so the server may have acted on it */
};

/* All of it is copied. */
struct http_request {
    const char *url;
    const struct pairs *headers; /* or NULL */
    struct span body;            /* with data, the request is a POST */
    const char *ca_file;         /* NULL for the system's */
    bool bypasses_proxy;
    uint64_t timeout_ns;    /* 0 for none */
    size_t max_reply_bytes; /* does not limit what `on_data` gets */

    /* Optional: gets the body of a 200 reply as it arrives. Returning false ends the request. */
    bool (*on_data)(void *context, struct span data);

    /* Runs once, from the loop, never from inside http_client_send. It may send more. */
    void (*done)(void *context, const struct http_reply *reply);
    void *context;
};

MUST_USE struct error *http_client_new(struct event_base *loop, struct http_client **out);

/* Drops open requests without calling their `done`. Not for use inside a callback. */
void http_client_free(struct http_client *client);

void http_client_send(struct http_client *client, const struct http_request *request);

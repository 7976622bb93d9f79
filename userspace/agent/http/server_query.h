/* What a request for a profile asks for, and the work of answering it. */
#pragma once

#include <stdint.h>

#include "base/pairs.h"
#include "format/formats.h"
#include "net/http_server.h"
#include "store/snapshot.h"

#define QUERY_MAX_SECONDS 3600
#define QUERY_MAX_FILTERS 16
#define QUERY_MAX_VALUE_BYTES 1024

/* What a route decides for its requests. */
struct query_route {
    const struct format *format; /* the default */
    const char *store_folder;    /* NULL for what is sampled now */
    const char *heap_type;       /* the default of a route for heap profiles, or NULL */
};

struct server_query {
    char *store_folder; /* NULL in a query for the next seconds */
    int64_t from_unix_ns;
    int64_t to_unix_ns;
    uint64_t duration_ns;  /* 0 for the heaps as they are now */
    const char *heap_type; /* as in its route */
    const struct format *format;
    char *sample_type;              /* or NULL */
    VEC(struct pair) filters;       /* as text: only a job may compile them */
    struct store_snapshot snapshot; /* filled only in a job */
};

/* Whatever the result, the caller frees `out`. */
MUST_USE struct error *server_query_parse(struct http_exchange *exchange,
                                          const struct query_route *route,
                                          struct server_query *out);
void server_query_free(struct server_query *query);

/* The first step of a job. */
MUST_USE struct error *server_query_prepare(struct server_query *query);

/* The work of a job. Writes the stored range or else `live`, filtered. With neither, it only checks
 * the filters. Returns 0, or a code for server_query_reply_job. */
int server_query_work(const struct server_query *query, const struct profile *live);

void server_query_reply_job(const struct server_query *query, struct http_exchange *exchange,
                            int code, int output_fd);

/* A recording cannot be made twice, so the viewer gets all its streams and switches between them.
 * Any other request gets one stream. */
bool server_query_wants_all_streams(const struct server_query *query);

/* The sample type that picks the stream of any other request, or NULL for the first stream. */
const char *server_query_stream_type(const struct server_query *query);

/* Whether answering from a live profile may be slow or large. */
bool server_query_needs_job(const struct server_query *query);

/* Replies to a query that needs no job. */
void server_query_reply_profile(const struct server_query *query, struct http_exchange *exchange,
                                const struct profile *profile);

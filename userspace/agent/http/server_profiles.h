/* The requests for a profile that await their replies. One for the next seconds cuts the run of
 * pieces at its start and at its end, and sums the pieces between. One for the heaps as they are
 * makes a single cut. */
#pragma once

#include "agent/http/server.h"
#include "agent/http/server_query.h"
#include "net/http_server.h"
#include "web/jobs.h"

struct profile_requests;

/* `hooks` and `jobs` must outlive the result. */
struct profile_requests *profile_requests_new(struct event_base *loop,
                                              const struct server_hooks *hooks, struct jobs *jobs);

/* Every exchange is answered or abandoned by then. */
void profile_requests_free(struct profile_requests *requests);

void profile_requests_add(struct profile_requests *requests, struct http_exchange *exchange,
                          const struct query_route *route);

void profile_requests_note_piece(struct profile_requests *requests, uint64_t number,
                                 const struct profile *piece);

size_t profile_requests_count(const struct profile_requests *requests);

/* Requests that wait for their time to pass get what has been sampled so far. */
void profile_requests_end_early(struct profile_requests *requests);

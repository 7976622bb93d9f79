#include "agent/http/server_profiles.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "agent/heap/heap_totals.h"
#include "base/clock.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/streams.h"

#define MAX_REQUESTS 16
#define MAX_SUM_MIB 32
#define NAMING_PATIENCE_SECONDS 60

/* A cut costs a drain and a round of naming. Requests that make them may come in a burst, and
 * after that at a steady pace. */
#define LIVE_BURST 20
#define LIVE_PACE_NS (500 * NS_PER_MS)

struct request {
    LIST_ENTRY(request) link;
    struct profile_requests *owner;
    struct http_exchange *exchange;
    struct server_query query;
    struct job *job;

    struct event *timer;
    struct profile_merger *merger; /* NULL unless it is collecting pieces */
    uint64_t first_piece;
    uint64_t last_piece; /* 0 until its time is up */
    size_t merged_bytes; /* at most */
    struct profile *sum;
};

struct profile_requests {
    struct event_base *loop;
    const struct server_hooks *hooks;
    struct jobs *jobs;
    LIST_HEAD(, request) all;
    size_t count;
    uint64_t paced_until_ns;
    struct heap_totals heap_totals;
};

static void stop_collecting(struct request *request)
{
    if (request->timer)
        event_free(TAKE(request->timer));
    if (request->merger)
        profile_merger_free(TAKE(request->merger));
}

static void request_free(void *context)
{
    struct request *request = context;

    LIST_REMOVE(request, link);
    request->owner->count--;
    job_cancel(request->job);
    stop_collecting(request);
    profile_release(&request->sum);
    server_query_free(&request->query);
    free(request);
}

static void refuse(struct request *request, int status, struct error *error)
{
    http_exchange_say(request->exchange, status, "%s", error->message);
    error_free(error);
    request_free(request);
}

static struct error *prepare(void *context)
{
    return server_query_prepare(&((struct request *)context)->query);
}

static int work(void *context)
{
    const struct request *request = context;

    return server_query_work(&request->query, request->sum);
}

static void on_job_done(void *context, int code, int output_fd)
{
    struct request *request = context;

    request->job = NULL;
    /* A check of the filters ends the request only by finding fault with them. */
    if (request->merger && (!code || code == JOB_TIMED_OUT))
        return;
    server_query_reply_job(&request->query, request->exchange, code, output_fd);
    request_free(request);
}

static void start_job(struct request *request)
{
    job_cancel(request->job);
    request->job = job_start(request->owner->jobs,
                             &(struct job_handlers){prepare, work, on_job_done, request});
}

/* A reading at the start too keeps earlier allocations out of the request's seconds. */
static uint64_t cut_for(const struct request *request)
{
    const struct server_hooks *hooks = request->owner->hooks;
    const char *type = server_query_stream_type(&request->query);
    struct agent_status status = {0};

    hooks->read_status(hooks->context, &status);
    if (!type && status.measures.len && !server_query_wants_all_streams(&request->query))
        type = status.measures.items[0].type;
    return hooks->cut(hooks->context, !type || type_is_heap(type));
}

/* While cuts are put off, the request's start and end can fall into one piece. */
static void end_with(struct request *request, uint64_t last_piece)
{
    request->last_piece = last_piece;
    request->first_piece = MIN(request->first_piece, last_piece);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct request *request = context;

    (void)fd, (void)what;
    if (request->last_piece) {
        refuse(request, 504,
               error_new("the profile had no names after %d s", NAMING_PATIENCE_SECONDS));
        return;
    }
    end_with(request, cut_for(request));
    event_add(request->timer, &(struct timeval){.tv_sec = NAMING_PATIENCE_SECONDS});
}

static bool may_cut(struct profile_requests *requests)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    uint64_t until_ns = MAX(requests->paced_until_ns, now_ns) + LIVE_PACE_NS;

    if (until_ns > now_ns + LIVE_BURST * LIVE_PACE_NS)
        return false;
    requests->paced_until_ns = until_ns;
    return true;
}

static void start_collecting(struct request *request)
{
    const struct timeval duration = timeval_from_ns(request->query.duration_ns);

    /* The timer starts first: the new piece begins as the cut does, not as it returns. */
    request->timer = evtimer_new(request->owner->loop, on_timer, request);
    if (!request->timer || event_add(request->timer, &duration))
        abort(); /* out of memory */
    request->first_piece = request->query.duration_ns ? cut_for(request) + 1 : UINT64_MAX;
    request->merger = profile_merger_new(NULL);
    if (request->query.filters.len)
        start_job(request);
}

void profile_requests_add(struct profile_requests *requests, struct http_exchange *exchange,
                          const struct query_route *route)
{
    struct request *request = xcalloc(1, sizeof(*request));
    struct error *error = server_query_parse(exchange, route, &request->query);

    request->owner = requests;
    request->exchange = exchange;
    LIST_INSERT_HEAD(&requests->all, request, link);
    requests->count++;
    http_exchange_defer(exchange, request_free, request);
    if (error)
        refuse(request, 400, error);
    else if (requests->count > MAX_REQUESTS)
        refuse(request, 429, error_new("%d profiles are being made already", MAX_REQUESTS));
    else if (route->store_folder)
        start_job(request);
    else if (!may_cut(requests))
        refuse(request, 429, error_new("profiles are asked for too often"));
    else
        start_collecting(request);
}

static struct error *merge_piece(struct request *request, const struct profile *piece)
{
    AUTO_STREAM_VIEW struct profile *view =
        server_query_wants_all_streams(&request->query)
            ? NULL
            : stream_view_new(piece,
                              streams_find(piece, server_query_stream_type(&request->query)));

    TRY(profile_merger_add(request->merger, view ? view : piece));
    request->merged_bytes += profile_memory_bytes(piece);
    if (request->merged_bytes <= MAX_SUM_MIB * MIB)
        return NULL;

    /* Pieces share most of what they hold, so only the sum itself can tell its size. */
    AUTO_PROFILE struct profile *sum = profile_merger_take(request->merger);

    request->merged_bytes = profile_memory_bytes(sum);
    if (request->merged_bytes > MAX_SUM_MIB * MIB)
        return error_new("the profile outgrew %d MiB: ask for fewer seconds", MAX_SUM_MIB);
    return profile_merger_add(request->merger, sum);
}

static void finish(struct request *request)
{
    const struct server_query *query = &request->query;

    request->sum = query->duration_ns ? profile_merger_take(request->merger)
                                      : heap_totals_copy(&request->owner->heap_totals);
    stop_collecting(request);
    if (query->heap_type && !(request->sum && levels_are_read(request->sum))) {
        refuse(request, 503, error_new("a reload has turned heap profiles off"));
        return;
    }
    if (query->heap_type)
        request->sum->default_sample_type = profile_add_string(request->sum, query->heap_type);
    if (server_query_needs_job(&request->query)) {
        start_job(request);
        return;
    }
    server_query_reply_profile(&request->query, request->exchange, request->sum);
    request_free(request);
}

void profile_requests_note_piece(struct profile_requests *requests, uint64_t number,
                                 const struct profile *piece)
{
    heap_totals_add(&requests->heap_totals, piece);
    for (struct request *next, *request = LIST_FIRST(&requests->all); request; request = next) {
        next = LIST_NEXT(request, link);
        if (!request->merger || number < request->first_piece)
            continue;

        struct error *error = request->query.duration_ns ? merge_piece(request, piece) : NULL;

        if (error)
            refuse(request, 500, error);
        else if (request->last_piece && number >= request->last_piece)
            finish(request);
    }
}

void profile_requests_end_early(struct profile_requests *requests)
{
    uint64_t last_piece = 0;

    for (struct request *request = LIST_FIRST(&requests->all); request;
         request = LIST_NEXT(request, link)) {
        if (!request->merger || request->last_piece)
            continue;
        if (!last_piece)
            last_piece = requests->hooks->cut(requests->hooks->context, true);
        end_with(request, last_piece);
        event_del(request->timer);
    }
}

struct profile_requests *profile_requests_new(struct event_base *loop,
                                              const struct server_hooks *hooks, struct jobs *jobs)
{
    return xmemdup(&(struct profile_requests){.loop = loop, .hooks = hooks, .jobs = jobs},
                   sizeof(struct profile_requests));
}

void profile_requests_free(struct profile_requests *requests)
{
    heap_totals_free(&requests->heap_totals);
    free(requests);
}

size_t profile_requests_count(const struct profile_requests *requests)
{
    return requests->count;
}

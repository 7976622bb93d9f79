#include "agent/push/push.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "agent/push/push_protocols.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "profile/values.h"

#define MAX_OPEN_REQUESTS 16
#define OVERLAP_AFTER_NS (25 * NS_PER_MS)
#define REQUEST_TIMEOUT_NS (30 * NS_PER_SECOND)
#define MAX_REPLY_BYTES (64 * KIB)
#define FIRST_BACKOFF_NS NS_PER_SECOND
#define MAX_BACKOFF_NS (30 * NS_PER_SECOND)
#define MAX_RETRY_AFTER_NS (600 * NS_PER_SECOND)
#define WARNING_GAP_NS (60 * NS_PER_SECOND)
#define MAX_QUOTED_BYTES 300

/* A rate limit with a small burst never takes a large request, and says only "try again". */
#define REFUSALS_TO_HALVE 2
#define MIN_HALVED_BYTES (32 * KIB)
#define MAX_OVERTAKEN 16

enum warning {
    WARN_RETRY,
    WARN_DROP,
    WARN_FULL,
    WARN_REMARK,
    WARNING_COUNT,
};

struct slot {
    struct pusher *pusher;
    struct push_request *request; /* NULL in a free slot */
    bool may_quote;
};

struct pusher {
    enum push_protocol protocol;
    const struct push_rules *rules;
    const struct notice_sink *notices;
    struct http_client *client;
    struct event *timer;

    char *url;
    char *ca_file;
    struct pairs headers;
    bool has_secrets;

    /* The receiver may have put a request off for what it holds, so new ones go ahead of it. */
    struct push_requests waiting; /* oldest first */
    struct push_requests put_off;
    struct slot slots[MAX_OPEN_REQUESTS];
    size_t open_count;
    struct push_hold all;     /* while the receiver is out of reach, or has asked for a wait */
    struct push_hold retries; /* holds `put_off` while the receiver accepts nothing */
    uint64_t started_ns;      /* when the latest request was sent */
    uint64_t quiet_until_ns[WARNING_COUNT];
    struct push_stats stats; /* open requests count as queued */
};

static enum notice_level level_of(struct pusher *pusher, enum warning warning)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (now_ns < pusher->quiet_until_ns[warning])
        return NOTICE_DEBUG;
    pusher->quiet_until_ns[warning] = now_ns + WARNING_GAP_NS;
    return NOTICE_WARNING;
}

static void retire(struct pusher *pusher, struct push_request *request)
{
    pusher->stats.queued_requests--;
    pusher->stats.queued_samples -= request->samples;
    pusher->stats.queued_bytes -= push_request_memory_bytes(request);
    push_request_free(request);
}

static void give_up(struct pusher *pusher, uint64_t samples, const char *why)
{
    notice(pusher->notices, level_of(pusher, WARN_DROP),
           "push to %s: gave up %" PRIu64 " samples: %s", pusher->rules->name, samples, why);
    pusher->stats.dropped_samples_refused += samples;
}

static void drop(struct pusher *pusher, struct push_request *request, const char *why)
{
    give_up(pusher, request->samples, why);
    retire(pusher, request);
}

/* Packs requests while the queue is too large, the newest first: they are the last to be sent. */
static void pack(struct pusher *pusher, struct push_requests *queue)
{
    for (struct push_request *request = TAILQ_LAST(queue, push_requests);
         request && pusher->stats.queued_bytes > PUSH_QUEUE_BYTES;
         request = TAILQ_PREV(request, push_requests, link)) {
        if (!request->profile)
            continue;
        pusher->stats.queued_bytes -= push_request_memory_bytes(request);
        error_free(push_request_pack(request)); /* one that fails stays unpacked */
        pusher->stats.queued_bytes += push_request_memory_bytes(request);
    }
}

static void enqueue(struct pusher *pusher, struct push_requests *queue,
                    struct push_requests *requests)
{
    for (struct push_request *request = TAILQ_FIRST(requests); request;
         request = TAILQ_NEXT(request, link)) {
        pusher->stats.queued_requests++;
        pusher->stats.queued_samples += request->samples;
        pusher->stats.queued_bytes += push_request_memory_bytes(request);
    }
    TAILQ_CONCAT(queue, requests, link);
    pack(pusher, &pusher->put_off);
    pack(pusher, &pusher->waiting);
    while (pusher->stats.queued_bytes > PUSH_QUEUE_BYTES) {
        queue = TAILQ_EMPTY(&pusher->put_off) ? &pusher->waiting : &pusher->put_off;

        struct push_request *request = TAILQ_FIRST(queue);

        if (!request)
            return;
        TAILQ_REMOVE(queue, request, link);
        notice(pusher->notices, level_of(pusher, WARN_FULL),
               "push to %s: the queue is full; dropping the oldest samples", pusher->rules->name);
        pusher->stats.dropped_samples_queue_full += request->samples;
        retire(pusher, request);
    }
}

struct turn {
    struct push_requests *queue;
    struct push_request *request; /* NULL where there is none, or a reply has to come first */
    uint64_t start_ns;
};

/* Pyroscope answers only once it has flushed, so a slow answer brings on another request, and a
 * quick receiver gets by with one connection. */
static struct turn next_turn(struct pusher *pusher, uint64_t now_ns)
{
    struct turn turn = {&pusher->waiting, TAILQ_FIRST(&pusher->waiting), pusher->all.until_ns};

    if (pusher->open_count >= (pusher->all.backoff_ns ? 1 : MAX_OPEN_REQUESTS))
        return (struct turn){0};
    if (pusher->open_count)
        turn.start_ns = MAX(turn.start_ns, pusher->started_ns + OVERLAP_AFTER_NS);
    if (turn.request || (pusher->open_count && pusher->retries.backoff_ns))
        return turn;

    uint64_t due_ns = UINT64_MAX;

    turn.queue = &pusher->put_off;
    for (struct push_request *request = TAILQ_FIRST(turn.queue); request && due_ns > now_ns;
         request = TAILQ_NEXT(request, link)) {
        if (request->hold.until_ns < due_ns) {
            due_ns = request->hold.until_ns;
            turn.request = request;
        }
    }
    turn.start_ns = MAX(MAX(turn.start_ns, due_ns), pusher->retries.until_ns);
    return turn;
}

static void schedule(struct pusher *pusher)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    struct turn turn = next_turn(pusher, now_ns);
    struct timeval delay = timeval_from_ns(turn.start_ns > now_ns ? turn.start_ns - now_ns : 0);

    if (turn.request)
        event_add(pusher->timer, &delay);
}

static void back_off(struct push_hold *hold, uint64_t retry_after_ns)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    /* Requests that fail together are one failure. */
    if (now_ns >= hold->until_ns)
        hold->backoff_ns = MIN(MAX(2 * hold->backoff_ns, FIRST_BACKOFF_NS), MAX_BACKOFF_NS);

    uint64_t half_ns = hold->backoff_ns / 2;
    uint64_t jitter_ns = hash_combine(now_ns, (uintptr_t)hold) % (half_ns + 1);
    uint64_t wait_ns = MIN(MAX(retry_after_ns, half_ns), MAX_RETRY_AFTER_NS);

    hold->until_ns = MAX(hold->until_ns, now_ns + wait_ns + jitter_ns);
}

/* A reply can echo its request in any encoding, so it is shown only where that held no secret. */
static char *quote(const struct slot *slot, const char *lead, const void *text, size_t len)
{
    if (!slot->may_quote || !len)
        return xstrdup(lead);

    AUTO_FREE char *valid = text_to_utf8(text, len < MAX_QUOTED_BYTES ? len : MAX_QUOTED_BYTES);

    valid[strcspn(valid, "\r\n")] = '\0';

    AUTO_FREE char *safe = text_for_terminal(valid);

    return xasprintf("%s: %s", lead, safe);
}

static char *describe(const struct slot *slot, const struct http_reply *reply)
{
    if (reply->status < 200 && reply->failure)
        return xstrdup(reply->failure);

    AUTO_FREE char *lead = xasprintf("HTTP %d", reply->status);

    return quote(slot, lead, reply->body.data, reply->body.len);
}

static void settle_accepted(const struct slot *slot, struct span reply)
{
    struct pusher *pusher = slot->pusher;
    AUTO_FREE char *message = NULL;
    bool is_rejected = pusher->rules->is_rejected && pusher->rules->is_rejected(reply, &message);
    AUTO_FREE char *why = quote(slot, is_rejected ? "rejected" : "accepted with a warning", message,
                                message ? strlen(message) : 0);

    if (is_rejected) {
        drop(pusher, slot->request, why);
        return;
    }
    if (message)
        notice(pusher->notices, level_of(pusher, WARN_REMARK), "push to %s: %s",
               pusher->rules->name, why);
    pusher->stats.sent_requests++;
    if (++slot->request->parts_sent < slot->request->part_count) {
        TAILQ_INSERT_HEAD(&pusher->waiting, slot->request, link);
        return;
    }
    pusher->stats.sent_samples += slot->request->samples;
    retire(pusher, slot->request);
}

/* On success the halves take the place of `request`. Each has a first wait of its own. */
static struct error *halve(struct pusher *pusher, struct push_request *request,
                           struct push_requests *queue)
{
    AUTO(push_requests_free) struct push_requests halves = TAILQ_HEAD_INITIALIZER(halves);

    TRY(push_request_halve(request, &halves));
    for (struct push_request *half = TAILQ_FIRST(&halves); half; half = TAILQ_NEXT(half, link))
        back_off(&half->hold, 0);
    retire(pusher, request);
    enqueue(pusher, queue, &halves);
    return NULL;
}

static void settle_too_large(struct pusher *pusher, struct push_request *request)
{
    AUTO_ERROR struct error *failure = halve(pusher, request, &pusher->waiting);

    if (failure) {
        failure = error_wrap(failure, "HTTP 413");
        drop(pusher, request, failure->message);
    } else {
        pusher->stats.retries++;
    }
}

static bool was_seen(const struct http_reply *reply)
{
    return reply->status || reply->was_sent;
}

static void count_refusal(struct pusher *pusher, struct push_request *request)
{
    if (request->refusals++) {
        if (request->accepted_before == pusher->stats.sent_requests)
            back_off(&pusher->retries, 0);
        else
            request->overtaken++;
    }
    request->accepted_before = pusher->stats.sent_requests;
    back_off(&request->hold, 0);
}

static void settle_put_off(struct pusher *pusher, struct push_request *request,
                           const struct http_reply *reply, const char *why)
{
    if (was_seen(reply))
        count_refusal(pusher, request);
    if (request->overtaken == MAX_OVERTAKEN) {
        AUTO_FREE char *cause = xasprintf("%s, each time, while others were accepted", why);

        drop(pusher, request, cause);
        return;
    }
    notice(pusher->notices, level_of(pusher, WARN_RETRY), "push to %s: %s; will try again",
           pusher->rules->name, why);
    pusher->stats.retries++;
    if (push_reply_is_rate_limit(reply) && request->refusals >= REFUSALS_TO_HALVE &&
        request->plain_bytes > MIN_HALVED_BYTES) {
        AUTO_ERROR struct error *is_single_stack = halve(pusher, request, &pusher->put_off);

        if (!is_single_stack)
            return;
    }
    if (was_seen(reply))
        TAILQ_INSERT_TAIL(&pusher->put_off, request, link);
    else
        TAILQ_INSERT_HEAD(&pusher->waiting, request, link);
}

static void on_reply(void *context, const struct http_reply *reply)
{
    struct slot *slot = context;
    struct pusher *pusher = slot->pusher;
    enum push_verdict verdict = push_rules_judge(pusher->rules, reply);
    AUTO_FREE char *why = describe(slot, reply);

    if (verdict == PUSH_UNCONFIRMED ||
        (verdict == PUSH_TRY_AGAIN && (!was_seen(reply) || reply->retry_after_ns)))
        back_off(&pusher->all, reply->retry_after_ns);
    else if (clock_ns(CLOCK_MONOTONIC) >= pusher->all.until_ns)
        pusher->all.backoff_ns = 0;

    if (verdict == PUSH_ACCEPTED) {
        pusher->retries = (struct push_hold){0};
        settle_accepted(slot, reply->body);
    } else if (verdict == PUSH_TOO_LARGE) {
        settle_too_large(pusher, slot->request);
    } else if (verdict == PUSH_TRY_AGAIN) {
        settle_put_off(pusher, slot->request, reply, why);
    } else {
        drop(pusher, slot->request, why);
    }
    slot->request = NULL;
    pusher->open_count--;
    schedule(pusher);
}

static struct error *send_request(struct pusher *pusher, struct push_request *request)
{
    AUTO_BYTES struct bytes body = {0};
    struct slot *slot = pusher->slots;

    TRY(pusher->rules->encode(request, &body));
    while (slot->request)
        slot++;
    *slot = (struct slot){pusher, request, !pusher->has_secrets};
    pusher->open_count++;
    pusher->started_ns = clock_ns(CLOCK_MONOTONIC);
    http_client_send(pusher->client, &(struct http_request){
                                         .url = pusher->url,
                                         .headers = &pusher->headers,
                                         .body = bytes_span(&body),
                                         .ca_file = pusher->ca_file,
                                         .timeout_ns = REQUEST_TIMEOUT_NS,
                                         .max_reply_bytes = MAX_REPLY_BYTES,
                                         .done = on_reply,
                                         .context = slot,
                                     });
    return NULL;
}

/* Sends one request for each turn of the loop, so that sampling goes on in between. */
static void on_timer(evutil_socket_t socket, short what, void *context)
{
    struct pusher *pusher = context;
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    struct turn turn = next_turn(pusher, now_ns);

    (void)socket, (void)what;
    if (turn.request && now_ns >= turn.start_ns) {
        TAILQ_REMOVE(turn.queue, turn.request, link);

        AUTO_ERROR struct error *failure = send_request(pusher, turn.request);

        if (failure)
            drop(pusher, turn.request, failure->message);
    }
    schedule(pusher);
}

static void forget_config(struct pusher *pusher)
{
    free(TAKE(pusher->url));
    free(TAKE(pusher->ca_file));
    pairs_free(&pusher->headers);
}

void pusher_configure(struct pusher *pusher, const struct push_config *config)
{
    forget_config(pusher);
    pusher->url = push_rules_endpoint(pusher->rules, config->url);
    pusher->ca_file = config->ca_file ? xstrdup(config->ca_file) : NULL;
    if (config->headers)
        pairs_copy(&pusher->headers, config->headers);
    pusher->has_secrets = pusher->headers.len || strpbrk(config->url, "@?");
    pairs_set(&pusher->headers, "Content-Type", pusher->rules->content_type);
    if (pusher->rules->content_encoding)
        pairs_set(&pusher->headers, "Content-Encoding", pusher->rules->content_encoding);
    pusher->all = pusher->retries = (struct push_hold){0};
    for (struct push_request *request = TAILQ_FIRST(&pusher->put_off); request;
         request = TAILQ_NEXT(request, link))
        request->hold = (struct push_hold){0};
    memset(pusher->quiet_until_ns, 0, sizeof(pusher->quiet_until_ns));
    schedule(pusher);
}

struct error *pusher_new(struct event_base *loop, enum push_protocol protocol,
                         const struct push_config *config, const struct notice_sink *notices,
                         struct pusher **out)
{
    AUTO_FREE struct pusher *pusher = xcalloc(1, sizeof(*pusher));

    TRY(push_config_check(config));
    TRY(http_client_new(loop, &pusher->client));
    pusher->protocol = protocol;
    pusher->rules = push_rules_of(protocol);
    pusher->notices = notices;
    pusher->timer = evtimer_new(loop, on_timer, pusher);
    TAILQ_INIT(&pusher->waiting);
    TAILQ_INIT(&pusher->put_off);
    pusher_configure(pusher, config);
    *out = TAKE(pusher);
    return NULL;
}

void pusher_free(struct pusher *pusher)
{
    if (!pusher)
        return;
    http_client_free(pusher->client);
    for (size_t i = 0; i < MAX_OPEN_REQUESTS; i++) {
        if (pusher->slots[i].request)
            push_request_free(pusher->slots[i].request);
    }
    push_requests_free(&pusher->waiting);
    push_requests_free(&pusher->put_off);
    event_free(pusher->timer);
    forget_config(pusher);
    free(pusher);
}

void pusher_add(struct pusher *pusher, const struct profile *profile)
{
    struct push_requests requests = TAILQ_HEAD_INITIALIZER(requests);
    AUTO_ERROR struct error *failure = push_requests_cut(profile, pusher->protocol, &requests);

    if (failure) {
        uint64_t missing = profile_samples_taken(profile);

        for (struct push_request *request = TAILQ_FIRST(&requests); request;
             request = TAILQ_NEXT(request, link))
            missing -= request->samples;
        give_up(pusher, missing, failure->message);
    }
    enqueue(pusher, &pusher->waiting, &requests);
    schedule(pusher);
}

struct push_stats pusher_read_stats(const struct pusher *pusher)
{
    return pusher->stats;
}

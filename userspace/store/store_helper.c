#include "store/store_helper.h"

#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "helper/helper.h"
#include "helper/parcel.h"
#include "profile/flat.h"
#include "profile/values.h"

#define QUEUE_MAX_BYTES (16 * MIB)
#define CLOSE_PATIENCE_NS (2 * NS_PER_SECOND)
#define CAUSE_HELPER_DIED "the process that writes it has died"

struct queued_interval {
    size_t bytes;
    uint64_t samples;
};

struct store_helper {
    char *folder;
    struct store_limits limits;
    const struct notice_sink *notices;
    struct helper *helper;
    struct dying_children dying;
    pid_t lock_giver;
    int lock; /* a parcel, or -1 */
    VEC(struct queued_interval) queue;
    size_t queued_bytes;
    struct store_stats stats;
    uint64_t missing_intervals; /* in a row */
    uint64_t missing_samples;

    /* Only the helper sets these, in its own copy of this struct. */
    struct store *store;
    struct notice_sink replied_notices;
};

/* A flat profile follows, to append. */
struct request {
    struct store_helper *store;
    struct store_limits limits;
};

/* A reply is notices, each a level and a string; then this and a message, "" for none. Where the
 * helper has taken the lock, that comes along. */
#define END_OF_NOTICES UINT8_MAX

static void put_line(struct bytes *out, uint8_t kind, const char *line)
{
    VEC_PUSH(out, kind);
    VEC_APPEND(out, line, strlen(line) + 1);
}

static void put_notice(void *reply, enum notice_level level, const char *line)
{
    put_line(reply, (uint8_t)level, line);
}

static struct error *open_and_append(struct store_helper *copy, const struct store_limits *limits,
                                     struct span flat)
{
    if (!copy->store)
        TRY(store_open(copy->folder, limits, &copy->replied_notices, &copy->store));
    store_set_limits(copy->store, limits);

    AUTO_PROFILE struct profile *profile = flat.len ? profile_unflatten(flat) : NULL;

    return profile ? store_append(copy->store, profile) : NULL;
}

static void append_errand(const struct errand_message *message, struct errand_message *reply)
{
    const struct request *request = (const struct request *)message->data.items;
    struct store_helper *copy = request->store;

    copy->replied_notices = (struct notice_sink){put_notice, &reply->data};

    AUTO_ERROR struct error *error = open_and_append(
        copy, &request->limits,
        (struct span){(const uint8_t *)(request + 1), message->data.len - sizeof(*request)});
    uint64_t bytes = copy->store ? store_read_stats(copy->store).bytes : 0;

    put_line(&reply->data, END_OF_NOTICES, error ? error->message : "");
    VEC_APPEND(&reply->data, &bytes, sizeof(bytes));
    errand_message_add_fd(reply, copy->store ? parcel_wrap(store_take_lock(copy->store)) : -1);
    malloc_trim(0);
}

static void close_errand(const struct errand_message *message, struct errand_message *reply)
{
    struct store_helper *copy = ((const struct request *)message->data.items)->store;

    copy->replied_notices = (struct notice_sink){put_notice, &reply->data};
    store_close(TAKE(copy->store));
    put_line(&reply->data, END_OF_NOTICES, "");
}

/* `reply` is NULL where the helper has died. The next one then takes the lock anew. */
static struct error *take_reply(struct store_helper *store, struct errand_message *reply)
{
    if (!reply) {
        fd_close(&store->lock);
        return error_new("store %s: " CAUSE_HELPER_DIED, store->folder);
    }

    struct cursor cursor = cursor_over(bytes_span(&reply->data));

    for (uint8_t kind; (kind = cursor_u8(&cursor)) != END_OF_NOTICES && !cursor.failed;)
        notice(store->notices, kind, "%s", cursor_string(&cursor));

    const char *failure = cursor_string(&cursor);

    store->stats.bytes = cursor_u64(&cursor);
    if (reply->fd_count && reply->fds[0] >= 0) {
        fd_close(&store->lock);
        store->lock = TAKE_FD(reply->fds[0]);
        store->lock_giver = helper_pid(store->helper);
    } else if (store->lock_giver != helper_pid(store->helper)) {
        fd_close(&store->lock); /* it keeps the new helper out */
    }
    return *failure ? error_new("%s", failure) : NULL;
}

/* Takes `error`. */
static void count_failure(struct store_helper *store, uint64_t samples, struct error *error)
{
    store->stats.write_failures++;
    store->stats.dropped_samples += samples;
    store->missing_intervals++;
    store->missing_samples += samples;
    notice(store->notices, NOTICE_WARNING, "an interval was not stored: %s", error->message);
    error_free(error);
}

static void on_appended(void *context, struct errand_message *reply)
{
    struct store_helper *store = context;
    struct queued_interval interval = store->queue.items[0];
    struct error *error = take_reply(store, reply);

    memmove(store->queue.items, store->queue.items + 1, --store->queue.len * sizeof(interval));
    store->queued_bytes -= interval.bytes;
    if (error) {
        count_failure(store, interval.samples, error);
        return;
    }
    store->stats.intervals_written++;
    if (store->missing_intervals)
        notice(store->notices, NOTICE_INFO,
               "the store works again; intervals missing from it: %" PRIu64 ", samples: %" PRIu64,
               store->missing_intervals, store->missing_samples);
    store->missing_intervals = store->missing_samples = 0;
}

static struct bytes request_of(struct store_helper *store)
{
    struct request request = {store, store->limits};
    struct bytes bytes = {0};

    VEC_APPEND(&bytes, &request, sizeof(request));
    return bytes;
}

void store_helper_append(struct store_helper *store, const struct profile *profile)
{
    AUTO_BYTES struct bytes request = request_of(store);
    uint64_t samples = profile->sample_types.len ? (uint64_t)profile_samples_taken(profile) : 0;

    if (store->queued_bytes > QUEUE_MAX_BYTES) {
        count_failure(store, samples,
                      error_new("store %s: its disk does not answer", store->folder));
        return;
    }
    profile_flatten(profile, &request);
    VEC_PUSH(&store->queue, {request.len, samples});
    store->queued_bytes += request.len;
    /* Where the helper has died, the lock is still ours, and would keep out the next. */
    if (!helper_pid(store->helper))
        fd_close(&store->lock);
    helper_submit(store->helper, &(struct errand){append_errand, bytes_span(&request),
                                                  .done = on_appended, .context = store});
}

static void store_helper_free(struct store_helper *store)
{
    helper_free(store->helper);
    dying_children_free(&store->dying);
    fd_close(&store->lock);
    VEC_FREE(&store->queue);
    free(store->folder);
    free(store);
}

/* Such signals are blocked, and wait for the loop. */
static bool is_told_to_end(void)
{
    sigset_t pending;

    return !sigpending(&pending) &&
           (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT));
}

struct error *store_helper_open(struct event_base *loop, const char *folder,
                                const struct store_limits *limits,
                                const struct notice_sink *notices, struct store_helper **out)
{
    struct store_helper *store = xcalloc(1, sizeof(*store));

    *store = (struct store_helper){xstrdup(folder), *limits, notices,
                                   helper_new(loop, "cbpfprof-store", &store->dying), .lock = -1};

    AUTO_BYTES struct bytes request = request_of(store);
    AUTO_MESSAGE struct errand_message reply = {0};
    uint64_t patient_until_ns = clock_ns(CLOCK_MONOTONIC) + CLOSE_PATIENCE_NS;
    bool has_run = false, is_over;

    helper_submit(store->helper, &(struct errand){append_errand, .input = bytes_span(&request)});
    while (!(is_over = helper_await(store->helper, 50, &reply, &has_run)) &&
           (clock_ns(CLOCK_MONOTONIC) < patient_until_ns || !is_told_to_end()))
        continue;

    struct error *error = is_over ? take_reply(store, has_run ? &reply : NULL)
                                  : error_new("store %s: its disk does not answer", folder);

    if (error)
        store_helper_free(store);
    else
        *out = store;
    return error;
}

void store_helper_close(struct store_helper *store)
{
    AUTO_BYTES struct bytes request = request_of(store);
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + CLOSE_PATIENCE_NS;
    uint64_t samples = 0;

    helper_submit(store->helper, &(struct errand){close_errand, .input = bytes_span(&request)});
    while (helper_errand_count(store->helper) && clock_ns(CLOCK_MONOTONIC) < deadline_ns) {
        AUTO_MESSAGE struct errand_message reply = {0};
        bool has_run;

        if (!helper_await(store->helper, 50, &reply, &has_run))
            continue;
        if (store->queue.len)
            on_appended(store, has_run ? &reply : NULL);
        else
            error_free(take_reply(store, has_run ? &reply : NULL));
    }
    VEC_FOR_EACH(interval, &store->queue)
        samples += interval->samples;
    if (store->queue.len)
        notice(store->notices, NOTICE_WARNING,
               "store %s: its disk does not answer; intervals that were never stored: %zu, with "
               "%" PRIu64 " samples",
               store->folder, store->queue.len, samples);
    store_helper_free(store);
}

void store_helper_set_limits(struct store_helper *store, const struct store_limits *limits)
{
    store->limits = *limits;
}

struct store_stats store_helper_read_stats(const struct store_helper *store)
{
    return store->stats;
}

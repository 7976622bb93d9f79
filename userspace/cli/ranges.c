#include "cli/ranges.h"

#include <event2/http.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/loop.h"
#include "format/input.h"
#include "io/unpack.h"
#include "net/http_access.h"
#include "net/http_client.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/values.h"

#define AGENT_TIMEOUT_NS (120 * NS_PER_SECOND)
#define MAX_QUOTED_BYTES 300

struct fetch {
    struct event_base *loop;
    struct http_client *client;
    struct bytes body;
    struct error *error;
    bool is_done;
};

static void fetch_free(struct fetch *fetch)
{
    if (fetch->client)
        http_client_free(fetch->client);
    loop_release(&fetch->loop);
    VEC_FREE(&fetch->body);
}

static void on_reply(void *context, const struct http_reply *reply)
{
    struct fetch *fetch = context;
    const char *text = reply->body.len ? (const char *)reply->body.data : "";
    const char *end = memchr(text, '\n', reply->body.len);
    size_t len = end ? (size_t)(end - text) : reply->body.len;

    if (reply->failure)
        fetch->error = error_new("%s", reply->failure);
    else if (reply->status == 401)
        fetch->error = error_new("it wants its token: give the right --token-file");
    else if (reply->status != 200)
        fetch->error =
            error_new("%.*s (HTTP %d)", (int)MIN(len, MAX_QUOTED_BYTES), text, reply->status);
    else
        VEC_APPEND(&fetch->body, reply->body.data, reply->body.len);
    fetch->is_done = true;
    event_base_loopbreak(fetch->loop);
}

static char *unix_seconds(int64_t unix_ns)
{
    uint64_t since_ns = (uint64_t)MAX(unix_ns, 0);

    return xasprintf("%" PRIu64 ".%09" PRIu64, (uint64_t)(since_ns / NS_PER_SECOND),
                     (uint64_t)(since_ns % NS_PER_SECOND));
}

static char *url_of(const char *agent, const struct store_query *query)
{
    AUTO_FREE char *from = unix_seconds(query->from_unix_ns);
    AUTO_FREE char *to = unix_seconds(query->to_unix_ns);
    AUTO_FREE char *type = evhttp_uriencode(query->sample_type ?: "", -1, false);

    return xasprintf("%s%sapi/v1/profile?from=%s&to=%s&sample_type=%s", agent,
                     agent[strlen(agent) - 1] == '/' ? "" : "/", from, to, type ?: "");
}

/* The result is not filtered. */
static struct error *ask_agent(const char *agent, const struct pairs *headers,
                               const struct store_query *query, struct profile **out)
{
    AUTO(fetch_free) struct fetch fetch = {0};
    AUTO_FREE char *url = url_of(agent, query);

    TRY(loop_new(&fetch.loop));
    TRY(http_client_new(fetch.loop, &fetch.client));
    http_client_send(fetch.client, &(struct http_request){.url = url,
                                                          .headers = headers,
                                                          .bypasses_proxy = true,
                                                          .timeout_ns = AGENT_TIMEOUT_NS,
                                                          .max_reply_bytes = UNPACK_MAX_BYTES,
                                                          .done = on_reply,
                                                          .context = &fetch});
    event_base_dispatch(fetch.loop);
    TRY(fetch.is_done ? fetch.error : error_new("the event loop failed"));
    TRY(unpack_in_place(&fetch.body));
    return input_decode(&fetch.body, out);
}

static struct error *add_token(const char *path, struct pairs *headers)
{
    AUTO_FREE char *token = NULL;

    TRY(http_token_read(path, &token));

    AUTO_FREE char *value = xasprintf("Bearer %s", token);

    pairs_set(headers, "Authorization", value);
    return NULL;
}

static void merger_release(struct profile_merger **merger)
{
    profile_merger_free(*merger);
}

struct error *ranges_read(const struct range_options *origins, const struct store_query *query,
                          const struct notice_sink *notices, struct profile **out)
{
    AUTO(merger_release) struct profile_merger *merger = profile_merger_new(query->filter);
    AUTO(pairs_free) struct pairs headers = {0};
    AUTO_PROFILE struct profile *stored = NULL;

    if (origins->folders.len) {
        TRY(store_query_all(origins->folders.items, origins->folders.len, query, notices, &stored));
        TRY(levels_check_read(stored, profile_default_index(stored)));
    }
    if (!origins->agents.len) {
        *out = TAKE(stored);
        return NULL;
    }
    if (stored && stored->duration_ns)
        TRY(profile_merger_add_beside(merger, stored));
    if (origins->token_file)
        TRY(add_token(origins->token_file, &headers));
    VEC_FOR_EACH(agent, &origins->agents) {
        AUTO_PROFILE struct profile *part = NULL;

        TRY_CONTEXT(ask_agent(*agent, &headers, query, &part), "%s", *agent);
        TRY_CONTEXT(profile_merger_add_beside(merger, part), "%s", *agent);
    }
    *out = profile_merger_take(merger);
    return NULL;
}

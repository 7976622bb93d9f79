#include "agent/pods/pods_api.h"

#include <ctype.h>
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "agent/pods/json_items.h"
#include "agent/pods/pods_object.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "net/http_client.h"

#define SERVICE_ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"
#define TOKEN_MAX_BYTES (64 * KIB)
#define PAGE_PODS 500
#define ERROR_MAX_BYTES (64 * KIB)
#define EVENT_START "{\"type\":"
#define CURSOR_MAX_BYTES (4 * KIB)
#define LIST_TIMEOUT_NS (60 * NS_PER_SECOND)
#define WATCH_SECONDS 300
#define WATCH_HEALTHY_NS (10 * NS_PER_SECOND)
#define RETRY_MIN_NS (250 * NS_PER_MS)
#define RETRY_MAX_NS (30 * NS_PER_SECOND)
#define RETRY_AFTER_MAX_SECONDS 600

enum {
    HTTP_STATUS_OK = 200,
    HTTP_STATUS_GONE = 410,
    HTTP_STATUS_GATEWAY_TIMEOUT = 504
};

struct pods_api {
    struct pods_table *table;
    const struct notice_sink *notices;
    struct http_client *client;
    struct event *timer;
    char *pods_url;   /* with the start of a query */
    char *token_path; /* NULL where none is to be sent */
    char *ca_path;
    bool is_in_cluster;

    /* Both are escaped for a URL. With neither, the next request starts a list. */
    char *next_page;
    char *version; /* where the watch goes on */

    struct json_items page;
    struct bytes partial_event;
    const char *watch_fault; /* why we ended the watch ourselves */
    uint64_t sent_ns;
    uint64_t retry_ns;
    uint64_t retry_after_ns; /* the wait that the last reply asked for */
    uint64_t failure_count;
    bool is_failing;
};

/* NULL for text that is missing, empty or too long. */
static char *escape_for_url(const char *text)
{
    if (!text || !*text || strlen(text) > CURSOR_MAX_BYTES)
        return NULL;

    char *escaped = xcalloc(strlen(text) + 1, 3);

    for (char *end = escaped; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._", *text))
            *end++ = *text;
        else
            end += snprintf(end, sizeof("%00"), "%%%02X", (unsigned char)*text);
    }
    return escaped;
}

static void set_cursor(char **cursor, const char *text)
{
    free(*cursor);
    *cursor = escape_for_url(text);
}

static void send_after(struct pods_api *api, uint64_t delay_ns)
{
    struct timeval delay = timeval_from_ns(delay_ns);

    event_add(api->timer, &delay);
}

/* The spread keeps a cluster's agents from coming back all at once. */
static void back_off(struct pods_api *api)
{
    api->retry_ns = MIN(MAX(2 * api->retry_ns, RETRY_MIN_NS), RETRY_MAX_NS);

    uint64_t half_ns = api->retry_ns / 2;

    send_after(api,
               MAX(half_ns, MIN(api->retry_after_ns, RETRY_AFTER_MAX_SECONDS * NS_PER_SECOND)) +
                   hash_combine(0, clock_ns(CLOCK_MONOTONIC)) % half_ns);
}

static void fail(struct pods_api *api, const char *cause)
{
    notice(api->notices, api->is_failing ? NOTICE_DEBUG : NOTICE_WARNING,
           "Kubernetes API: %s; new pods have no names until it answers", cause);
    api->is_failing = true;
    api->failure_count++;
    back_off(api);
}

static void fail_with_reply(struct pods_api *api, const struct http_reply *reply)
{
    const char *hint = reply->status == 401   ? " (the token is not accepted)"
                       : reply->status == 403 ? " (the account must list and watch pods)"
                                              : "";
    AUTO_FREE char *status = xasprintf("status %d%s", reply->status, hint);

    fail(api, reply->failure ? reply->failure : status);
}

static void skip_object(struct pods_api *api)
{
    notice(api->notices, NOTICE_WARNING,
           "Kubernetes API: a pod is no valid JSON, or is over %d MiB; it may have no names",
           (int)(JSON_ITEM_MAX_BYTES / MIB));
    api->failure_count++;
}

static void take_pod(void *context, struct span text)
{
    struct pods_api *api = context;
    json_auto_t *pod = pods_object_parse(text);

    if (!pod) {
        skip_object(api);
        return;
    }
    pods_object_put(api->table, pod);
}

static bool on_page_data(void *context, struct span data)
{
    struct pods_api *api = context;

    return json_items_feed(&api->page, data, take_pod, api);
}

static bool end_page(struct pods_api *api)
{
    json_auto_t *page = pods_object_parse(bytes_span(&api->page.envelope));
    const json_t *metadata = json_object_get(page, "metadata");

    if (!pods_object_text(metadata, "resourceVersion"))
        return false;
    set_cursor(&api->next_page, pods_object_text(metadata, "continue"));
    if (!api->next_page) {
        set_cursor(&api->version, pods_object_text(metadata, "resourceVersion"));
        pods_table_end_list(api->table, clock_ns(CLOCK_MONOTONIC));
    }
    return api->next_page || api->version;
}

static void on_page(void *context, const struct http_reply *reply)
{
    struct pods_api *api = context;

    api->retry_after_ns = reply->retry_after_ns;
    if (reply->status == HTTP_STATUS_GONE)
        set_cursor(&api->next_page, NULL);
    if (reply->failure || reply->status != HTTP_STATUS_OK)
        fail_with_reply(api, reply);
    else if (!end_page(api))
        fail(api, "the reply is not a list of pods");
    else
        send_after(api, 0);
    json_items_free(&api->page);
}

/* Returns whether the watch can go on. If not, a new list has to follow. */
static bool read_event(struct pods_api *api, struct span line)
{
    json_auto_t *event = line.len > JSON_ITEM_MAX_BYTES ? NULL : pods_object_parse(line);
    const char *type = pods_object_text(event, "type");
    const json_t *object = json_object_get(event, "object");
    const json_t *metadata = json_object_get(object, "metadata");
    const char *uid = pods_object_text(metadata, "uid");

    if (!event && line.len > strlen(EVENT_START) &&
        !memcmp(line.data, EVENT_START, strlen(EVENT_START))) {
        skip_object(api);
        return true;
    }
    if (!type || !strcmp(type, "ERROR")) {
        double wait_s = json_number_value(
            json_object_get(json_object_get(object, "details"), "retryAfterSeconds"));

        api->retry_after_ns =
            (uint64_t)MAX(0, MIN(wait_s, RETRY_AFTER_MAX_SECONDS)) * NS_PER_SECOND;
        if (json_number_value(json_object_get(object, "code")) != HTTP_STATUS_GONE)
            api->watch_fault = type ? "the watch ended in an error" : "the reply is not a watch";
        return false;
    }
    if (uid) {
        bool is_deleted = !strcmp(type, "DELETED");

        /* The last status of a short-lived pod may be the only one that names its containers. */
        if (is_deleted)
            pods_object_put(api->table, object);
        pods_table_retire(api->table, uid, clock_ns(CLOCK_MONOTONIC));
        if (!is_deleted)
            pods_object_put(api->table, object);
    }
    set_cursor(&api->version, pods_object_text(metadata, "resourceVersion"));
    api->is_failing = false;
    return api->version;
}

/* The server ends each event with a newline. */
static bool on_watch_data(void *context, struct span data)
{
    struct pods_api *api = context;

    while (data.len) {
        const uint8_t *newline = memchr(data.data, '\n', data.len);
        size_t len = newline ? (size_t)(newline - data.data) + 1 : data.len;

        if (api->partial_event.len <= JSON_ITEM_MAX_BYTES)
            VEC_APPEND(&api->partial_event, data.data, len);
        if (newline && !read_event(api, bytes_span(&api->partial_event))) {
            set_cursor(&api->version, NULL);
            return false;
        }
        if (newline)
            VEC_FREE(&api->partial_event);
        data = (struct span){data.data + len, data.len - len};
    }
    return true;
}

static void on_watch_end(void *context, const struct http_reply *reply)
{
    struct pods_api *api = context;
    bool was_open = reply->status == HTTP_STATUS_OK;
    const char *fault = TAKE(api->watch_fault);

    VEC_FREE(&api->partial_event);
    api->retry_after_ns = MAX(api->retry_after_ns, reply->retry_after_ns);
    /* A timeout is also the answer to a version from the future, as after etcd was restored. */
    if (reply->status == HTTP_STATUS_GONE || reply->status == HTTP_STATUS_GATEWAY_TIMEOUT)
        set_cursor(&api->version, NULL);
    if (was_open && clock_ns(CLOCK_MONOTONIC) - api->sent_ns > WATCH_HEALTHY_NS) {
        api->retry_ns = 0;
        api->is_failing = false;
    }
    if (fault)
        fail(api, fault);
    else if (was_open ? reply->failure && api->version : reply->status != HTTP_STATUS_GONE)
        fail_with_reply(api, reply);
    else
        back_off(api);
}

/* The kubelet replaces the file while we run. */
static struct error *add_token(const char *path, struct pairs *headers)
{
    AUTO_FD int fd = file_open_regular(AT_FDCWD, path);
    AUTO_BYTES struct bytes text = {0};

    if (fd < 0)
        return error_errno(errno, "%s", path);
    TRY_CONTEXT(fd_read_all(fd, TOKEN_MAX_BYTES, &text), "%s", path);

    const char *token = (const char *)text.items;
    int len = 0;

    token += strspn(token, " \t\r\n");
    while (isgraph((unsigned char)token[len]))
        len++;
    if (!len || token[(size_t)len + strspn(token + len, " \t\r\n")])
        return error_new("%s: expected one token", path);

    AUTO_FREE char *value = xasprintf("Bearer %.*s", len, token);

    pairs_set(headers, "Authorization", value);
    return NULL;
}

static char *next_url(const struct pods_api *api)
{
    if (api->version)
        return xasprintf("%s&watch=1&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%s",
                         api->pods_url, WATCH_SECONDS, api->version);
    /* Version 0 is answered from the server's cache. Any other list reads all pods from etcd. */
    return xasprintf("%s&limit=%d&%s=%s", api->pods_url, PAGE_PODS,
                     api->next_page ? "continue" : "resourceVersion", api->next_page ?: "0");
}

static void send_request(evutil_socket_t fd, short what, void *context)
{
    struct pods_api *api = context;
    AUTO(pairs_free) struct pairs headers = {0};
    AUTO_ERROR struct error *error = api->token_path ? add_token(api->token_path, &headers) : NULL;
    AUTO_FREE char *url = next_url(api);
    struct http_request request = {
        .url = url,
        .headers = &headers,
        .ca_file = access(api->ca_path, F_OK) ? NULL : api->ca_path,
        .bypasses_proxy = api->is_in_cluster,
        .timeout_ns = LIST_TIMEOUT_NS + (api->version ? WATCH_SECONDS * NS_PER_SECOND : 0),
        .max_reply_bytes = ERROR_MAX_BYTES,
        .on_data = api->version ? on_watch_data : on_page_data,
        .done = api->version ? on_watch_end : on_page,
        .context = api,
    };

    (void)fd, (void)what;
    api->retry_after_ns = 0;
    if (!api->version && !api->next_page)
        pods_table_begin_list(api->table);
    if (error) {
        fail(api, error->message);
        return;
    }
    pairs_set(&headers, "Accept", "application/json");
    api->sent_ns = clock_ns(CLOCK_MONOTONIC);
    http_client_send(api->client, &request);
}

static struct error *find_cluster_url(char **url)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST");
    const char *port = getenv("KUBERNETES_SERVICE_PORT");

    if (!host || !*host || !port || !*port)
        return error_new("in-cluster needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, "
                         "which only a pod has");
    *url = xasprintf(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    return NULL;
}

static struct error *start(struct pods_api *api, struct event_base *loop,
                           const struct pods_config *config)
{
    const char *folder = config->credentials_folder;
    AUTO_FREE char *node = escape_for_url(config->node);
    AUTO_FREE char *cluster_url = NULL;

    api->is_in_cluster = !strcmp(config->api_url, "in-cluster");
    if (api->is_in_cluster)
        TRY(find_cluster_url(&cluster_url));

    const char *url = cluster_url ? cluster_url : config->api_url;
    bool is_encrypted = text_starts_with(url, "https://");

    if (!is_encrypted && !text_starts_with(url, "http://"))
        return error_new("expected in-cluster, or a URL that starts with https:// or http://");
    if (!node)
        return error_new("the name of this node is needed: give --node");
    api->pods_url = xasprintf("%.*s/api/v1/pods?fieldSelector=spec.nodeName%%3D%s",
                              (int)strlen(url) - (url[strlen(url) - 1] == '/'), url, node);
    api->ca_path = xasprintf("%s/ca.crt", folder ? folder : SERVICE_ACCOUNT_FOLDER);
    if (folder || is_encrypted)
        api->token_path = xasprintf("%s/token", folder ? folder : SERVICE_ACCOUNT_FOLDER);
    TRY(http_client_new(loop, &api->client));
    api->timer = evtimer_new(loop, send_request, api);
    if (!api->timer)
        return error_new("cannot start a timer");
    send_after(api, 0);
    return NULL;
}

struct error *pods_api_new(struct event_base *loop, const struct pods_config *config,
                           const struct notice_sink *notices, struct pods_table *table,
                           struct pods_api **out)
{
    struct pods_api *api = xcalloc(1, sizeof(*api));

    api->table = table;
    api->notices = notices;

    struct error *error = start(api, loop, config);

    if (error) {
        pods_api_free(api);
        return error_wrap(error, "Kubernetes API");
    }
    *out = api;
    return NULL;
}

void pods_api_free(struct pods_api *api)
{
    if (!api)
        return;
    if (api->client)
        http_client_free(api->client);
    if (api->timer)
        event_free(api->timer);
    free(api->pods_url);
    free(api->token_path);
    free(api->ca_path);
    free(api->next_page);
    free(api->version);
    json_items_free(&api->page);
    VEC_FREE(&api->partial_event);
    free(api);
}

uint64_t pods_api_failure_count(const struct pods_api *api)
{
    return api->failure_count;
}

#include "net/http_client.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/library.h"
#include "base/u64_map.h"

#define CONNECT_TIMEOUT_MS 10000L
#define MAX_IDLE_CONNECTIONS 16L
#define MAX_RETRY_AFTER_SECONDS 86400
#define UPLOAD_BUFFER_BYTES 16384L
/* CURLOPT_QUICK_EXIT, which older headers lack. Without it, ending a request waits for its name
 * lookup. */
#define OPTION_ABANDON_LOOKUP ((CURLoption)(CURLOPTTYPE_LONG + 322))
/* CURLOPT_PROTOCOLS, which every libcurl.so.4 takes. Newer headers warn of it, but the library that
 * is loaded may be older than they are, and lack its successor. */
#define OPTION_PROTOCOLS ((CURLoption)(CURLOPTTYPE_LONG + 181))

#define CURL_FUNCTIONS(X)                                                                          \
    X(easy_cleanup)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_init)                                                                                   \
    X(easy_setopt)                                                                                 \
    X(easy_strerror)                                                                               \
    X(global_cleanup)                                                                              \
    X(global_init)                                                                                 \
    X(multi_add_handle)                                                                            \
    X(multi_cleanup)                                                                               \
    X(multi_info_read)                                                                             \
    X(multi_init)                                                                                  \
    X(multi_remove_handle)                                                                         \
    X(multi_setopt)                                                                                \
    X(multi_socket_action)                                                                         \
    X(slist_append)                                                                                \
    X(slist_free_all)

struct curl {
#define DECLARE(name) __typeof__(curl_##name) *name;
    CURL_FUNCTIONS(DECLARE)
#undef DECLARE
};

struct transfer {
    LIST_ENTRY(transfer) link;
    struct http_client *client;
    struct event *starter;
    CURL *easy;
    struct curl_slist *headers;
    struct bytes body;
    size_t sent_bytes;
    struct bytes reply;
    size_t max_reply_bytes;
    const char *failure; /* our own, which says more than libcurl's */
    bool (*on_data)(void *context, struct span data);
    void (*done)(void *context, const struct http_reply *reply);
    void *context;
};

struct http_client {
    struct curl curl;
    struct event_base *loop;
    CURLM *multi;
    struct event *timer;
    struct u64_map watches; /* socket -> struct event */
    LIST_HEAD(, transfer) transfers;
};

static void transfer_free(struct transfer *transfer)
{
    struct http_client *client = transfer->client;

    LIST_REMOVE(transfer, link);
    if (transfer->easy) {
        client->curl.multi_remove_handle(client->multi, transfer->easy);
        client->curl.easy_cleanup(transfer->easy);
    }
    client->curl.slist_free_all(transfer->headers);
    event_free(transfer->starter);
    VEC_FREE(&transfer->body);
    VEC_FREE(&transfer->reply);
    free(transfer);
}

static long read_number(const struct transfer *transfer, CURLINFO what)
{
    long number = 0;

    transfer->client->curl.easy_getinfo(transfer->easy, what, &number);
    return number;
}

static uint64_t read_retry_after_ns(const struct transfer *transfer)
{
    curl_off_t seconds = 0;

    transfer->client->curl.easy_getinfo(transfer->easy, CURLINFO_RETRY_AFTER, &seconds);
    if (seconds > MAX_RETRY_AFTER_SECONDS)
        seconds = MAX_RETRY_AFTER_SECONDS;
    return seconds > 0 ? (uint64_t)seconds * NS_PER_SECOND : 0;
}

/* libcurl's longer messages quote parts of the URL. */
static char *describe(const struct transfer *transfer, CURLcode result)
{
    const char *text = transfer->client->curl.easy_strerror(result);
    int errnum = (int)read_number(transfer, CURLINFO_OS_ERRNO);

    if (transfer->failure)
        return xstrdup(transfer->failure);
    if (result == CURLE_SEND_FAIL_REWIND)
        return xstrdup("the server hung up");
    if (result == CURLE_COULDNT_CONNECT && errnum)
        return xasprintf("cannot connect: %s", strerror(errnum));
    return xstrdup(text);
}

static void finish(struct transfer *transfer, CURLcode result)
{
    AUTO_FREE char *failure = result == CURLE_OK ? NULL : describe(transfer, result);
    struct http_reply reply = {
        .status = (int)read_number(transfer, CURLINFO_RESPONSE_CODE),
        .failure = failure,
        .body = bytes_span(&transfer->reply),
        .retry_after_ns = read_retry_after_ns(transfer),
        .has_timed_out = result == CURLE_OPERATION_TIMEDOUT,
        .was_sent = transfer->body.len && transfer->sent_bytes == transfer->body.len,
    };

    transfer->done(transfer->context, &reply);
    transfer_free(transfer);
}

static void advance(struct http_client *client, curl_socket_t socket, int ready)
{
    int count;

    client->curl.multi_socket_action(client->multi, socket, ready, &count);
    for (CURLMsg *message; (message = client->curl.multi_info_read(client->multi, &count));) {
        char *transfer = NULL;

        client->curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (message->msg == CURLMSG_DONE)
            finish((struct transfer *)transfer, message->data.result);
    }
}

static void on_event(evutil_socket_t socket, short what, void *context)
{
    advance(context, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : socket,
            (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static int watch_socket(CURL *easy, curl_socket_t socket, int wanted, void *context, void *unused)
{
    struct http_client *client = context;
    struct event *watch = u64_map_remove(&client->watches, (uint64_t)socket);
    short what = (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);

    (void)easy, (void)unused;
    if (watch)
        event_free(watch);
    if (!what)
        return 0;
    watch = event_new(client->loop, socket, what | EV_PERSIST, on_event, client);
    u64_map_put(&client->watches, (uint64_t)socket, watch);
    event_add(watch, NULL);
    return 0;
}

static int set_timer(CURLM *multi, long delay_ms, void *context)
{
    struct http_client *client = context;
    struct timeval delay = timeval_from_ns((uint64_t)delay_ms * NS_PER_MS);

    (void)multi;
    return delay_ms < 0 ? event_del(client->timer) : event_add(client->timer, &delay);
}

static struct error *load_curl(struct curl *curl)
{
#define ROW(name) {"curl_" #name, (void *)&curl->name},
    const struct library_function functions[] = {CURL_FUNCTIONS(ROW)};
#undef ROW

    TRY(library_load("libcurl.so.4", "libcurl4", functions, ARRAY_LEN(functions)));

    CURLcode result = curl->global_init(CURL_GLOBAL_DEFAULT);

    return result ? error_new("cannot start libcurl: %s", curl->easy_strerror(result)) : NULL;
}

struct error *http_client_new(struct event_base *loop, struct http_client **out)
{
    AUTO_FREE struct http_client *client = xcalloc(1, sizeof(*client));

    TRY(load_curl(&client->curl));
    client->multi = client->curl.multi_init();
    if (!client->multi)
        return error_new("cannot start libcurl");
    client->loop = loop;
    client->timer = evtimer_new(loop, on_event, client);
    client->curl.multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    client->curl.multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    client->curl.multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    client->curl.multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    client->curl.multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, MAX_IDLE_CONNECTIONS);
    *out = TAKE(client);
    return NULL;
}

void http_client_free(struct http_client *client)
{
    if (!client)
        return;
    while (!LIST_EMPTY(&client->transfers))
        transfer_free(LIST_FIRST(&client->transfers));
    client->curl.multi_cleanup(client->multi);
    client->curl.global_cleanup();
    U64_MAP_FOR_EACH(slot, &client->watches)
        event_free(slot->value);
    u64_map_free(&client->watches);
    event_free(client->timer);
    free(client);
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    struct span span = {(const uint8_t *)data, size * count};

    if (transfer->on_data && read_number(transfer, CURLINFO_RESPONSE_CODE) == 200) {
        if (!transfer->on_data(transfer->context, span))
            transfer->failure = "the reply was abandoned";
    } else if (span.len > transfer->max_reply_bytes - transfer->reply.len) {
        transfer->failure = "the reply is too large";
    } else {
        VEC_APPEND(&transfer->reply, span.data, span.len);
    }
    return transfer->failure ? 0 : span.len;
}

/* libcurl repeats a request when a reused connection dies, unless it cannot rewind the body. */
static size_t supply(char *buffer, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    size_t len = transfer->body.len - transfer->sent_bytes;

    if (len > size * count)
        len = size * count;
    memcpy(buffer, transfer->body.items + transfer->sent_bytes, len);
    transfer->sent_bytes += len;
    return len;
}

static void add_header(struct transfer *transfer, const char *line)
{
    struct curl_slist *longer = transfer->client->curl.slist_append(transfer->headers, line);

    if (!longer || strpbrk(line, "\r\n"))
        transfer->failure = "a header is malformed";
    if (longer)
        transfer->headers = longer;
}

static void add_headers(struct transfer *transfer, const struct pairs *headers)
{
    VEC_FOR_EACH(header, headers) {
        /* To libcurl, "Name:" means to leave the header out. */
        AUTO_FREE char *line =
            xasprintf("%s%s%s", header->key, *header->value ? ": " : ";", header->value);

        add_header(transfer, line);
    }
}

static void configure(struct transfer *transfer, const struct http_request *request)
{
    __typeof__(curl_easy_setopt) *set = transfer->client->curl.easy_setopt;
    CURL *easy = transfer->easy;

    add_header(transfer, "Expect:");
    if (request->headers)
        add_headers(transfer, request->headers);
    if (set(easy, OPTION_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) ||
        set(easy, CURLOPT_URL, request->url))
        transfer->failure = "libcurl refuses the URL";
    set(easy, CURLOPT_PRIVATE, transfer);
    set(easy, CURLOPT_HTTPHEADER, transfer->headers);
    set(easy, CURLOPT_USERAGENT, "cbpfprof/" CBPFPROF_VERSION);
    set(easy, CURLOPT_NOSIGNAL, 1L);
    set(easy, OPTION_ABANDON_LOOKUP, 1L);
    set(easy, CURLOPT_PIPEWAIT, (long)!strncasecmp(request->url, "https:", strlen("https:")));
    set(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    set(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    set(easy, CURLOPT_TIMEOUT_MS, (long)((request->timeout_ns + NS_PER_MS - 1) / NS_PER_MS));
    set(easy, CURLOPT_WRITEFUNCTION, receive);
    set(easy, CURLOPT_WRITEDATA, transfer);
    if (request->bypasses_proxy)
        set(easy, CURLOPT_PROXY, "");
    if (request->ca_file) {
        set(easy, CURLOPT_CAINFO, request->ca_file);
        set(easy, CURLOPT_CAPATH, NULL);
    }
    if (request->body.len) {
        VEC_APPEND(&transfer->body, request->body.data, request->body.len);
        set(easy, CURLOPT_POST, 1L);
        set(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        set(easy, CURLOPT_UPLOAD_BUFFERSIZE, UPLOAD_BUFFER_BYTES);
        set(easy, CURLOPT_READFUNCTION, supply);
        set(easy, CURLOPT_READDATA, transfer);
    }
}

static void start(evutil_socket_t socket, short what, void *context)
{
    struct transfer *transfer = context;
    struct http_client *client = transfer->client;

    (void)socket, (void)what;
    if (transfer->failure || client->curl.multi_add_handle(client->multi, transfer->easy))
        finish(transfer, CURLE_FAILED_INIT);
}

void http_client_send(struct http_client *client, const struct http_request *request)
{
    struct transfer *transfer = xcalloc(1, sizeof(*transfer));

    *transfer = (struct transfer){
        .client = client,
        .starter = evtimer_new(client->loop, start, transfer),
        .easy = client->curl.easy_init(),
        .max_reply_bytes = request->max_reply_bytes,
        .on_data = request->on_data,
        .done = request->done,
        .context = request->context,
    };
    LIST_INSERT_HEAD(&client->transfers, transfer, link);
    if (transfer->easy)
        configure(transfer, request);
    event_active(transfer->starter, EV_TIMEOUT, 0);
}

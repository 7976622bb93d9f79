#include "agent/push/push_protocols.h"

#include <string.h>

#include "base/text.h"
#include "format/protobuf_message.h"
#include "otlp.pb-c.h"
#include "profile/levels.h"
#include "pyroscope.pb-c.h"

static char *pyroscope_name(char *measure)
{
    if (!*measure || !strcmp(measure, "cpu"))
        return "process_cpu";
    return type_is_heap(measure) ? "memory" : measure;
}

/* Pyroscope makes series of the samples' labels, but takes the service only from here. Unless it is
 * told otherwise, it takes the allocations of `memory` for totals since the process started, and
 * subtracts those of the profile before. */
static struct error *encode_pyroscope(const struct push_request *request, struct bytes *body)
{
    Pyroscope__Label name = {MESSAGE(pyroscope__label), .name = "__name__",
                             .value = pyroscope_name(request->measure)};
    Pyroscope__Label delta = {MESSAGE(pyroscope__label), .name = "__delta__", .value = "false"};
    Pyroscope__Label service = {MESSAGE(pyroscope__label), .name = PUSH_SERVICE_LABEL,
                                .value = request->service};
    Pyroscope__Sample sample = {MESSAGE(pyroscope__sample),
                                .raw_profile = protobuf_bytes(bytes_span(&request->pprof))};
    Pyroscope__Series series = {
        MESSAGE(pyroscope__series),
        .n_labels = type_is_heap(request->measure) ? 3 : 2,
        .labels = (Pyroscope__Label *[]){&name, &service, &delta},
        .n_samples = 1,
        .samples = (Pyroscope__Sample *[]){&sample},
    };
    Pyroscope__Request message = {MESSAGE(pyroscope__request), .n_series = 1,
                                  .series = (Pyroscope__Series *[]){&series}};

    protobuf_pack(&message.base, body);
    return NULL;
}

static bool otlp_is_rejected(struct span reply, char **message)
{
    Otlp__Response *response = otlp__response__unpack(NULL, reply.len, reply.data);
    const Otlp__PartialSuccess *partial = response ? response->partial_success : NULL;
    bool is_rejected = partial && partial->rejected_profiles;

    if (partial && partial->error_message.len)
        *message =
            text_to_utf8((const char *)partial->error_message.data, partial->error_message.len);
    otlp__response__free_unpacked(response, NULL);
    return is_rejected;
}

static const struct push_rules all_rules[PUSH_PROTOCOL_COUNT] = {
    [PUSH_PYROSCOPE] =
        {
            .name = "pyroscope",
            .path = "push.v1.PusherService/Push",
            .content_type = "application/proto",
            .encode = encode_pyroscope,
        },
    [PUSH_OTLP] =
        {
            .name = "otlp",
            .path = "v1development/profiles",
            .content_type = "application/x-protobuf",
            .content_encoding = "gzip",
            .resends_unanswered = true,
            .encode = push_request_write_otlp,
            .is_rejected = otlp_is_rejected,
        },
};

const struct push_rules *push_rules_of(enum push_protocol protocol)
{
    return &all_rules[protocol];
}

const char *push_protocol_name(enum push_protocol protocol)
{
    return all_rules[protocol].name;
}

static bool says(const struct http_reply *reply, const char *text)
{
    return reply->body.len && memmem(reply->body.data, reply->body.len, text, strlen(text));
}

/* Pyroscope 2.0 gives that error the status 500 over OTLP. It comes before anything is stored. */
bool push_reply_is_rate_limit(const struct http_reply *reply)
{
    return reply->status == 429 ||
           (reply->status == 500 && says(reply, "failed: resource_exhausted: "));
}

enum push_verdict push_rules_judge(const struct push_rules *rules, const struct http_reply *reply)
{
    int status = reply->status;

    if (status < 200 && !reply->was_sent)
        return PUSH_TRY_AGAIN;
    if (status < 200 || status == 504)
        return rules->resends_unanswered && !reply->has_timed_out ? PUSH_TRY_AGAIN
                                                                  : PUSH_UNCONFIRMED;
    if (status < 300)
        return PUSH_ACCEPTED;
    /* Pyroscope has stored the series of this request that came before the one too many. */
    if (says(reply, "series limit exceeded"))
        return PUSH_REFUSED;
    if (push_reply_is_rate_limit(reply) || status == 502 || status == 503)
        return PUSH_TRY_AGAIN;
    if (status == 413)
        return PUSH_TOO_LARGE;
    return status >= 500 ? PUSH_UNCONFIRMED : PUSH_REFUSED;
}

char *push_rules_endpoint(const struct push_rules *rules, const char *url)
{
    const char *host = strstr(url, "://") + strlen("://");
    const char *path = host + strcspn(host, "/?#");
    const char *end = path + strcspn(path, "?#");

    if (end > path && end[-1] != '/')
        return xstrdup(url);
    return xasprintf("%.*s%s%s%s", (int)(end - url), url, end == path ? "/" : "", rules->path, end);
}

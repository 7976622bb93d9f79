#include "agent/push/push_protocols.h"

#include <string.h>

#include "base/text.h"
#include "format/otlp/otlp.h"
#include "format/protobuf_writer.h"
#include "io/gzip.h"

/* Field numbers: Pyroscope's PushRequest, then OTLP's ExportProfilesServiceResponse. */
enum {
    REQUEST_SERIES = 1
};
enum {
    SERIES_LABELS = 1,
    SERIES_SAMPLES
};
enum {
    LABEL_NAME = 1,
    LABEL_VALUE
};
enum {
    SAMPLE_RAW_PROFILE = 1
};
enum {
    RESPONSE_PARTIAL_SUCCESS = 1
};
enum {
    PARTIAL_REJECTED = 1,
    PARTIAL_MESSAGE
};

static void put_label(struct bytes *series, const char *name, const char *value)
{
    AUTO_BYTES struct bytes label = {0};

    protobuf_put_text(&label, LABEL_NAME, name);
    protobuf_put_text(&label, LABEL_VALUE, value);
    protobuf_put_inner(series, SERIES_LABELS, &label);
}

/* Pyroscope makes series of the samples' labels, but takes the service only from here. */
static struct error *encode_pyroscope(const struct push_piece *piece, struct bytes *body)
{
    AUTO_BYTES struct bytes series = {0};
    AUTO_BYTES struct bytes sample = {0};
    bool is_cpu = !*piece->measure || !strcmp(piece->measure, "cpu");

    put_label(&series, "__name__", is_cpu ? "process_cpu" : piece->measure);
    put_label(&series, PUSH_SERVICE_LABEL, piece->service);
    protobuf_put_bytes(&sample, SAMPLE_RAW_PROFILE, (struct span){piece->pprof, piece->len});
    protobuf_put_inner(&series, SERIES_SAMPLES, &sample);
    protobuf_put_inner(body, REQUEST_SERIES, &series);
    return NULL;
}

static struct error *encode_otlp(const struct push_piece *piece, struct bytes *body)
{
    AUTO_PROFILE struct profile *profile = profile_new();
    AUTO_BYTES struct bytes plain = {0};
    AUTO_OUTPUT_FILE struct output_file *plain_file = output_file_in_memory(&plain);
    AUTO_OUTPUT_FILE struct output_file *body_file = output_file_in_memory(body);
    struct gzip_writer *gzip = NULL;

    TRY(push_piece_read(piece, profile));
    otlp_write_part(profile, &(struct format_options){.is_of_this_host = true}, piece->parts_sent,
                    plain_file);
    TRY(gzip_open(body_file, &gzip));
    gzip_write(gzip, bytes_span(&plain));
    gzip_close(gzip);
    return NULL;
}

static struct protobuf_field find_field(struct span message, uint64_t number)
{
    struct cursor cursor = cursor_over(message);

    for (struct protobuf_field field; protobuf_next(&cursor, &field);) {
        if (field.number == number)
            return field;
    }
    return (struct protobuf_field){0};
}

static bool otlp_is_rejected(struct span reply, char **message)
{
    struct span partial = find_field(reply, RESPONSE_PARTIAL_SUCCESS).bytes;
    struct span text = find_field(partial, PARTIAL_MESSAGE).bytes;

    if (text.len)
        *message = text_to_utf8((const char *)text.data, text.len);
    return find_field(partial, PARTIAL_REJECTED).value;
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
            .encode = encode_otlp,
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

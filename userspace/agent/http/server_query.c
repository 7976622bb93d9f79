#include "agent/http/server_query.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/time_text.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/values.h"
#include "web/history.h"
#include "web/jobs.h"

#define DEFAULT_SECONDS 30 /* as in Go's own handler */
#define DEFAULT_RANGE_SECONDS 900

struct parser {
    struct server_query *query;
    int64_t now_unix_ns;
    bool has_from;
    struct pairs *given; /* the parameters that take one value */
    char to_text[32];    /* its start, which tells its form */
};

static struct error *take_format(struct server_query *query, const char *name)
{
    AUTO_BYTES struct bytes known = {0};

    query->format = format_by_name(name);
    if (query->format)
        return NULL;
    for (size_t i = 0; i < format_count; i++) {
        VEC_PUSH(&known, ' ');
        VEC_APPEND(&known, formats[i].name, strlen(formats[i].name));
    }
    VEC_PUSH(&known, 0);
    return error_new("\"%s\" is not one of:%s", name, (const char *)known.items);
}

static struct error *take_value(struct parser *parser, const char *name, const char *value)
{
    static const char *const filters[] = {"focus", "ignore", "comm", "pid", "label"};
    static const char *const singles[] = {"format", "sample_type", "seconds", "from", "to"};
    struct server_query *query = parser->query;

    if (strlen(value) > QUERY_MAX_VALUE_BYTES)
        return error_new("longer than %d bytes", QUERY_MAX_VALUE_BYTES);
    for (size_t i = 0; i < ARRAY_LEN(singles); i++) {
        if (strcmp(name, singles[i]) != 0)
            continue;
        if (strcmp(pairs_get(parser->given, name) ?: value, value) != 0)
            return error_new("it takes one value, but was given two");
        pairs_set(parser->given, name, value);
    }
    if (!strcmp(name, "format"))
        return take_format(query, value);
    if (!strcmp(name, "sample_type")) {
        free(query->sample_type);
        query->sample_type = *value ? xstrdup(value) : NULL;
        return NULL;
    }
    if (!query->store_folder && !strcmp(name, "seconds"))
        return duration_parse(value, &query->duration_ns);
    if (query->store_folder && !strcmp(name, "to")) {
        snprintf(parser->to_text, sizeof(parser->to_text), "%.31s", value);
        return time_text_parse(value, parser->now_unix_ns, &query->to_unix_ns);
    }
    if (query->store_folder && !strcmp(name, "from")) {
        parser->has_from = true;
        return time_text_parse(value, parser->now_unix_ns, &query->from_unix_ns);
    }
    for (size_t i = 0; i < ARRAY_LEN(filters); i++) {
        if (strcmp(name, filters[i]) != 0)
            continue;
        if (query->filters.len == QUERY_MAX_FILTERS)
            return error_new("more than %d filters", QUERY_MAX_FILTERS);
        VEC_PUSH(&query->filters, (struct pair){xstrdup(name), xstrdup(value)});
        return NULL;
    }
    return error_new(
        "no such parameter: use %s, format, sample_type, focus, ignore, comm, pid or label",
        query->store_folder ? "from, to" : "seconds");
}

static struct error *take_parameter(void *context, const char *name, const char *value)
{
    TRY_CONTEXT(take_value(context, name, value), "%.64s", name);
    return NULL;
}

struct error *server_query_parse(struct http_exchange *exchange, const struct query_route *route,
                                 struct server_query *out)
{
    AUTO(pairs_free) struct pairs given = {0};
    struct parser parser = {
        .query = out, .now_unix_ns = (int64_t)clock_ns(CLOCK_REALTIME), .given = &given};

    *out = (struct server_query){
        .store_folder = route->store_folder ? xstrdup(route->store_folder) : NULL,
        .to_unix_ns = parser.now_unix_ns,
        .duration_ns = route->heap_type ? 0 : DEFAULT_SECONDS * NS_PER_SECOND,
        .heap_type = route->heap_type,
        .format = route->format,
    };
    TRY(http_exchange_parameters(exchange, take_parameter, &parser));
    if (!parser.has_from)
        out->from_unix_ns =
            profile_value_add(out->to_unix_ns, -(int64_t)(DEFAULT_RANGE_SECONDS * NS_PER_SECOND));
    out->to_unix_ns = time_text_range_end(parser.to_text, out->from_unix_ns, out->to_unix_ns);
    if (out->from_unix_ns > out->to_unix_ns)
        return error_new("from is later than to");
    if (out->duration_ns > QUERY_MAX_SECONDS * NS_PER_SECOND)
        return error_new("seconds: at most %d", QUERY_MAX_SECONDS);
    if (out->heap_type && out->sample_type && !type_is_heap(out->sample_type))
        return error_new("sample_type: a heap profile has " TYPE_ALLOC_OBJECTS ", " TYPE_ALLOC_SPACE
                         ", " TYPE_INUSE_OBJECTS " and " TYPE_INUSE_SPACE);
    return NULL;
}

void server_query_free(struct server_query *query)
{
    VEC_FOR_EACH(filter, &query->filters) {
        free(filter->key);
        free(filter->value);
    }
    VEC_FREE(&query->filters);
    store_snapshot_free(&query->snapshot);
    free(TAKE(query->store_folder));
    free(TAKE(query->sample_type));
}

struct error *server_query_prepare(struct server_query *query)
{
    if (!query->store_folder)
        return NULL;
    return store_snapshot_open(query->store_folder, query->from_unix_ns, query->to_unix_ns,
                               &query->snapshot);
}

static struct error *read_store(const struct server_query *query,
                                const struct profile_filter *filter, struct profile **out)
{
    const struct store_query range = {query->from_unix_ns, query->to_unix_ns, filter,
                                      query->sample_type, &query->snapshot};

    return history_read(query->store_folder, &range, out);
}

static struct error *filter_live(const struct profile *live, const struct profile_filter *filter,
                                 struct profile **out)
{
    struct profile_merger *merger = profile_merger_new(filter);
    struct error *error = profile_merger_add(merger, live);

    *out = profile_merger_take(merger);
    profile_merger_free(merger);
    return error;
}

static int work(const struct server_query *query, const struct profile *live,
                struct profile_filter *filter)
{
    AUTO_PROFILE struct profile *profile = NULL;
    struct error *error;
    size_t index;

    VEC_FOR_EACH(text, &query->filters) {
        if ((error = profile_filter_add(filter, text->key, text->value)))
            return job_refuse(JOB_BAD_REQUEST, error_wrap(error, "%s", text->key));
    }
    if (!query->store_folder && !live)
        return JOB_DONE;
    error = live ? filter_live(live, filter, &profile) : read_store(query, filter, &profile);
    if (error)
        return history_refuse(error);
    if (!profile->duration_ns && !profile_sample_count(profile))
        return job_refuse(JOB_NOT_FOUND, error_new("the store has no interval in that range"));
    if ((error = profile_value_index(profile, query->sample_type, &index)) ||
        (!server_query_wants_all_streams(query) && (error = levels_check_read(profile, index))))
        return job_refuse(JOB_NOT_FOUND, error);
    error = format_write_file(
        query->format, profile,
        &(struct format_options){.sample_type = query->sample_type, .is_of_this_host = true},
        OUTPUT_STDOUT);
    return error ? job_refuse(JOB_ERROR, error) : JOB_DONE;
}

int server_query_work(const struct server_query *query, const struct profile *live)
{
    struct profile_filter *filter = profile_filter_new();
    int verdict = work(query, live, filter);

    profile_filter_free(filter);
    return verdict;
}

/* A browser runs the scripts of these two. The sandbox keeps them from the agent's origin, and so
 * from its token, should a profile's names ever get out of their quotes. */
static const char *prepare_reply(const struct format *format, struct http_exchange *exchange)
{
    bool is_svg = !strcmp(format->name, "svg");

    if (is_svg || !strcmp(format->name, "html")) {
        http_exchange_add_header(exchange, "Content-Security-Policy", "sandbox allow-scripts");
        return is_svg ? "image/svg+xml" : HTTP_HTML;
    }
    if (!strcmp(format->name, "speedscope"))
        return HTTP_JSON;
    return format->is_binary ? HTTP_BINARY : HTTP_PLAIN_TEXT;
}

void server_query_reply_job(const struct server_query *query, struct http_exchange *exchange,
                            int code, int output_fd)
{
    job_reply(exchange, code, prepare_reply(query->format, exchange), output_fd);
}

bool server_query_wants_all_streams(const struct server_query *query)
{
    return !server_query_stream_type(query) && !strcmp(query->format->name, "viewer");
}

const char *server_query_stream_type(const struct server_query *query)
{
    return query->sample_type ?: query->heap_type;
}

bool server_query_needs_job(const struct server_query *query)
{
    return query->filters.len || query->sample_type || query->format != format_by_name("pprof");
}

void server_query_reply_profile(const struct server_query *query, struct http_exchange *exchange,
                                const struct profile *profile)
{
    AUTO_BYTES struct bytes body = {0};
    AUTO_ERROR struct error *error = format_write_bytes(query->format, profile, NULL, &body);

    if (error)
        http_exchange_say(exchange, 500, "%s", error->message);
    else
        http_exchange_reply(exchange, 200, prepare_reply(query->format, exchange),
                            bytes_span(&body));
}

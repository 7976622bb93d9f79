#include "agent/server_query.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/server_jobs.h"
#include "base/clock.h"
#include "base/duration.h"
#include "base/text.h"
#include "base/time_text.h"
#include "profile/merge.h"
#include "store/store.h"

#define DEFAULT_SECONDS 30 /* as in Go's own handler */
#define DEFAULT_RANGE_SECONDS 900
#define MAX_WARNINGS 20

enum verdict {
    VERDICT_DONE,
    VERDICT_FAILED,
    VERDICT_BAD_FILTER,
    VERDICT_NO_INTERVAL,
};

struct parser {
    struct server_query *query;
    int64_t now_unix_ns;
    bool has_from;
    char to_text[32]; /* its start, which tells its form */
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
    struct server_query *query = parser->query;

    if (strlen(value) > QUERY_MAX_VALUE_BYTES)
        return error_new("longer than %d bytes", QUERY_MAX_VALUE_BYTES);
    if (!strcmp(name, "format"))
        return take_format(query, value);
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
    return error_new("no such parameter: use %s, format, focus, ignore, comm, pid or label",
                     query->store_folder ? "from, to" : "seconds");
}

static struct error *take_parameter(void *context, const char *name, const char *value)
{
    TRY_CONTEXT(take_value(context, name, value), "%.64s", name);
    return NULL;
}

struct error *server_query_parse(struct http_exchange *exchange, const char *store_folder,
                                 struct server_query *out)
{
    struct parser parser = {.query = out, .now_unix_ns = (int64_t)clock_ns(CLOCK_REALTIME)};

    *out = (struct server_query){
        .store_folder = store_folder ? xstrdup(store_folder) : NULL,
        .to_unix_ns = parser.now_unix_ns,
        .duration_ns = DEFAULT_SECONDS * NS_PER_SECOND,
        .format = format_by_name("pprof"),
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
    return NULL;
}

void server_query_free(struct server_query *query)
{
    VEC_FOR_EACH(filter, &query->filters) {
        free(filter->key);
        free(filter->value);
    }
    VEC_FREE(&query->filters);
    free(TAKE(query->store_folder));
}

struct warnings {
    char *lines[MAX_WARNINGS];
    size_t len;
};

static void keep_warning(void *context, enum notice_level level, const char *line)
{
    struct warnings *warnings = context;

    if (level == NOTICE_WARNING && warnings->len < MAX_WARNINGS)
        warnings->lines[warnings->len++] = xasprintf("warning: %s", line);
}

/* What is damaged is told in the profile's comments. */
static struct error *read_store(const struct server_query *query,
                                const struct profile_filter *filter, struct profile **out)
{
    const struct store_query range = {query->from_unix_ns, query->to_unix_ns, filter};
    struct warnings warnings = {0};
    struct error *error = store_query(query->store_folder, &range,
                                      &(struct notice_sink){keep_warning, &warnings}, out);

    for (size_t i = 0; i < warnings.len; i++) {
        if (!error)
            VEC_PUSH(&(*out)->comments, profile_add_string(*out, warnings.lines[i]));
        free(warnings.lines[i]);
    }
    return error;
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

static int fail(enum verdict verdict, struct error *error)
{
    AUTO_FREE char *line = text_for_terminal(error->message);

    if (!ftruncate(STDOUT_FILENO, 0) && !lseek(STDOUT_FILENO, 0, SEEK_SET))
        dprintf(STDOUT_FILENO, "%s\n", line);
    error_free(error);
    return verdict;
}

static int work(const struct server_query *query, const struct profile *live,
                struct profile_filter *filter)
{
    AUTO_PROFILE struct profile *profile = NULL;
    struct error *error;

    VEC_FOR_EACH(text, &query->filters) {
        if ((error = profile_filter_add(filter, text->key, text->value)))
            return fail(VERDICT_BAD_FILTER, error_wrap(error, "%s", text->key));
    }
    if (!query->store_folder && !live)
        return VERDICT_DONE;
    error = live ? filter_live(live, filter, &profile) : read_store(query, filter, &profile);
    if (error)
        return fail(VERDICT_FAILED, error);
    if (!profile->duration_ns && !profile_sample_count(profile))
        return fail(VERDICT_NO_INTERVAL, error_new("the store has no interval in that range"));
    error = format_write_file(query->format, profile, NULL, OUTPUT_STDOUT);
    return error ? fail(VERDICT_FAILED, error) : VERDICT_DONE;
}

int server_query_work(const struct server_query *query, const struct profile *live)
{
    struct profile_filter *filter = profile_filter_new();
    int verdict = work(query, live, filter);

    profile_filter_free(filter);
    return verdict;
}

/* Never a type that a browser would run: a profile's names are other people's text. */
static const char *content_type(const struct format *format)
{
    return format->is_binary ? "application/octet-stream" : HTTP_PLAIN_TEXT;
}

void server_query_reply_job(const struct server_query *query, struct http_exchange *exchange,
                            int code, int output_fd)
{
    if (code == VERDICT_DONE)
        http_exchange_reply_file(exchange, 200, content_type(query->format), output_fd);
    else if (code == VERDICT_BAD_FILTER)
        http_exchange_reply_file(exchange, 400, HTTP_PLAIN_TEXT, output_fd);
    else if (code == VERDICT_NO_INTERVAL)
        http_exchange_reply_file(exchange, 404, HTTP_PLAIN_TEXT, output_fd);
    else if (code == VERDICT_FAILED)
        http_exchange_reply_file(exchange, 500, HTTP_PLAIN_TEXT, output_fd);
    else if (code == JOB_TIMED_OUT)
        http_exchange_say(exchange, 504, "the query took more than %d s: ask for less",
                          JOB_MAX_SECONDS);
    else
        http_exchange_say(exchange, 500,
                          "the query's process failed; it may use at most %d MiB: ask for less",
                          JOB_MAX_MIB);
}

void server_query_reply_profile(const struct server_query *query, struct http_exchange *exchange,
                                const struct profile *profile)
{
    AUTO_BYTES struct bytes body = {0};
    AUTO_ERROR struct error *error = format_write_bytes(query->format, profile, NULL, &body);

    if (error)
        http_exchange_say(exchange, 500, "%s", error->message);
    else
        http_exchange_reply(exchange, 200, content_type(query->format), bytes_span(&body));
}

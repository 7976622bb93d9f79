#include "web/site.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "profile/namesakes.h"
#include "profile/sum.h"
#include "report/comparable.h"
#include "store/selection.h"
#include "store/snapshot.h"
#include "viewer/encode.h"
#include "viewer/page.h"
#include "web/chart.h"
#include "web/history.h"
#include "web/json.h"
#include "web/local_gate.h"
#include "web/source_route.h"

#define ABSENT (-1)
#define MILLISECOND_NS ((int64_t)NS_PER_MS)
#define MAX_NUMBER (INT64_MAX / MILLISECOND_NS)
#define DEFAULT_BUCKETS 300

/* An interval starts where the one before it ends, but for the jitter of reading two clocks. */
#define INTERVAL_JITTER_NS 100000

struct site {
    struct site_config config;
    struct jobs *jobs;
    struct local_gate *gate;
    bool serves_anyone;
    char *store_folder;
    size_t request_count;
};

struct asked_range {
    int64_t from_ms, to_ms; /* or ABSENT */
};

struct parameters {
    int64_t file, base, buckets; /* or ABSENT */
    struct asked_range range, base_range;
    bool has_seconds;
    char sample_type[256];
};

/* One that a job answers. */
struct request {
    struct site *site;
    struct http_exchange *exchange;
    struct parameters parameters;
    const char *content_type;
    int (*write)(const struct request *request, struct bytes *out); /* returns a verdict */
    bool needs_span; /* of the store, in place of a range of it */
    struct job *job;

    /* These are filled only in its job. */
    struct store_snapshot snapshot;
    struct store_span span;
};

static struct error *take_parameter(void *context, const char *name, const char *value)
{
    struct parameters *parameters = context;
    const struct {
        const char *name;
        int64_t *number;
    } numbers[] = {
        {"file", &parameters->file},
        {"base", &parameters->base},
        {"buckets", &parameters->buckets},
        {"from", &parameters->range.from_ms},
        {"to", &parameters->range.to_ms},
        {"basefrom", &parameters->base_range.from_ms},
        {"baseto", &parameters->base_range.to_ms},
    };

    if (!strcmp(name, "seconds")) {
        parameters->has_seconds = true;
        return NULL;
    }
    if (!strcmp(name, "sample_type")) {
        if (strlen(value) >= sizeof(parameters->sample_type))
            return error_new("%s: too long", name);
        memcpy(parameters->sample_type, value, strlen(value) + 1);
        return NULL;
    }
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (strcmp(name, numbers[i].name) != 0)
            continue;
        *numbers[i].number = strtoll(value, NULL, 10);
        if (!*value || value[strspn(value, "0123456789")] || *numbers[i].number > MAX_NUMBER)
            return error_new("%s: \"%.64s\" is not a whole number up to %" PRId64, name, value,
                             MAX_NUMBER);
        return NULL;
    }
    return error_new("%.64s: no such parameter", name);
}

/* Replies, and returns false, where the parameters are wrong. */
static bool parse(struct http_exchange *exchange, struct parameters *out)
{
    *out =
        (struct parameters){ABSENT, ABSENT, ABSENT, {ABSENT, ABSENT}, {ABSENT, ABSENT}, false, ""};

    AUTO_ERROR struct error *error = http_exchange_parameters(exchange, take_parameter, out);

    if (error)
        http_exchange_say(exchange, 400, "%s", error->message);
    return !error;
}

static void request_free(void *context)
{
    struct request *request = context;

    request->site->request_count--;
    job_cancel(request->job);
    store_snapshot_free(&request->snapshot);
    free(request);
}

static struct error *prepare(void *context)
{
    struct request *request = context;
    const char *folder = request->site->store_folder;
    struct asked_range range = request->parameters.range, base = request->parameters.base_range;

    if (!folder)
        return NULL;
    if (request->needs_span)
        return store_read_span(folder, &request->span);
    if (base.from_ms != ABSENT)
        range =
            (struct asked_range){MIN(range.from_ms, base.from_ms), MAX(range.to_ms, base.to_ms)};
    return store_snapshot_open(folder, range.from_ms * MILLISECOND_NS, range.to_ms * MILLISECOND_NS,
                               &request->snapshot);
}

static int work(void *context)
{
    const struct request *request = context;
    AUTO_BYTES struct bytes body = {0};
    int verdict = request->write(request, &body);
    struct error *error = verdict ? NULL : fd_write_all(STDOUT_FILENO, body.items, body.len);

    return error ? job_refuse(JOB_ERROR, error) : verdict;
}

static void on_job_done(void *context, int code, int output_fd)
{
    struct request *request = context;

    request->job = NULL;
    job_reply(request->exchange, code, request->content_type, output_fd);
    request_free(request);
}

static void start(struct request model)
{
    if (model.site->request_count == SITE_MAX_REQUESTS) {
        http_exchange_say(model.exchange, 429, "%d queries are open already", SITE_MAX_REQUESTS);
        return;
    }

    struct request *request = xmemdup(&model, sizeof(model));

    model.site->request_count++;
    http_exchange_defer(model.exchange, request_free, request);
    request->job =
        job_start(model.site->jobs, &(struct job_handlers){prepare, work, on_job_done, request});
}

/* A reload can take the store away while a request waits for its turn. */
static int refuse_no_store(void)
{
    return job_refuse(JOB_NOT_FOUND, error_new("there is no history: start with --store DIR"));
}

static struct store_query query_of(const struct request *request, struct asked_range range)
{
    const struct site_config *config = &request->site->config;
    const char *type = request->parameters.sample_type;

    return (struct store_query){range.from_ms * MILLISECOND_NS, range.to_ms * MILLISECOND_NS,
                                config->store_filter, *type ? type : config->store_sample_type,
                                &request->snapshot};
}

static bool is_asked(struct asked_range range)
{
    return range.from_ms != ABSENT || range.to_ms != ABSENT;
}

/* Replies, and returns false, where there is no range. */
static bool check_range(struct http_exchange *exchange, struct asked_range range)
{
    if (range.from_ms != ABSENT && range.from_ms < range.to_ms)
        return true;
    http_exchange_say(exchange, 400, "give from and a later to, in Unix milliseconds");
    return false;
}

static bool has_source(const struct site *site)
{
    return site->config.sources && site->config.sources->folders.len;
}

/* The span ends just inside the newest interval, so that it never takes in one that comes later.
 * It is empty until the store has an interval. */
static json_t *describe_span(struct store_span span)
{
    int64_t from_ns = span.to_unix_ns ? span.from_unix_ns : (int64_t)clock_ns(CLOCK_REALTIME);
    int64_t to_ns = MAX(from_ns, span.to_unix_ns - INTERVAL_JITTER_NS);

    return json_pack("{s:I,s:I}", "from", (json_int_t)(from_ns / MILLISECOND_NS), "to",
                     (json_int_t)(to_ns / MILLISECOND_NS));
}

static int write_sources(const struct request *request, struct bytes *out)
{
    const struct site *site = request->site;
    json_t *span = site->store_folder ? describe_span(request->span) : NULL;
    int64_t newest_ns = request->span.newest_unix_ns;
    json_t *newest =
        newest_ns < request->span.to_unix_ns ? json_integer(newest_ns / MILLISECOND_NS) : NULL;
    json_t *files = json_array();

    for (size_t i = 0; i < site->config.file_count; i++)
        json_array_append_new(
            files, json_pack("{s:o}", "name", web_json_text(site->config.files[i].name)));
    web_json_append(json_pack("{s:o,s:o?,s:o*,s:b,s:b}", "files", files, "store", span, "newest",
                              newest, "live", site->config.serve_live != NULL, "hasSource",
                              has_source(site)),
                    out);
    return JOB_DONE;
}

static void serve_sources(void *context, struct http_exchange *exchange)
{
    start((struct request){context, exchange, .content_type = HTTP_JSON, .write = write_sources,
                           .needs_span = true});
}

/* `base` may be NULL. It renames functions, with a base as `diff` does, so call it in a job. */
static void encode_pair(struct profile *shown, struct profile *base, struct bytes *out)
{
    if (base)
        comparable_rename(base, shown);
    else
        namesakes_tell_apart(shown, NULL, 0);
    viewer_encode(shown, out);
    if (base)
        viewer_encode(base, out);
}

/* Takes the intervals that measure what `shown` does. With none, the base is empty and says why. */
static struct error *read_base_range(const struct request *request, struct profile *shown,
                                     struct profile **out)
{
    struct store_query query = query_of(request, request->parameters.base_range);

    if (shown->sample_types.len && (!query.sample_type || !strcmp(query.sample_type, "samples")))
        query.sample_type =
            profile_string(shown, selection_main_type(&(struct selection){.types = shown}).type);

    AUTO_ERROR struct error *error =
        history_read_condensed(request->site->store_folder, &query, SITE_MAX_ROWS, out);

    if (!error || error->errnum != ENODATA)
        return TAKE(error);
    *out = profile_new();
    viewer_add_warning(*out, error->message);
    return NULL;
}

static int write_ranges(const struct request *request, struct bytes *out)
{
    const struct store_query query = query_of(request, request->parameters.range);
    AUTO_PROFILE struct profile *shown = NULL;
    AUTO_PROFILE struct profile *base = NULL;

    if (!request->site->store_folder)
        return refuse_no_store();

    struct error *error =
        history_read_condensed(request->site->store_folder, &query, SITE_MAX_ROWS, &shown);

    if (error)
        return history_refuse(error);
    /* A range that is empty through damage has a warning to show. */
    if (!shown->duration_ns && !profile_sample_count(shown) && !shown->comments.len)
        return job_refuse(JOB_NOT_FOUND, error_new("the store has no interval in that range"));
    if (is_asked(request->parameters.base_range))
        error = read_base_range(request, shown, &base);
    if (error)
        return history_refuse(error);
    encode_pair(shown, base, out);
    return JOB_DONE;
}

static void warn_in_page(void *context, enum notice_level level, const char *line)
{
    (void)level;
    viewer_add_warning(*(struct profile **)context, line);
}

/* Adds all files but the one numbered `base`. It changes them, so call it in a job. */
static struct error *file_sum(const struct site_config *config, int64_t base, struct profile **out)
{
    AUTO(profile_sum_free)
    struct profile_sum sum = {.merger = profile_merger_new(NULL), .has_several_files = true};
    AUTO_VEC VEC(struct named_profile) files = {0};

    for (size_t i = 0; i < config->file_count; i++) {
        if ((int64_t)i != base)
            VEC_PUSH(&files, config->files[i]);
    }
    /* The sum takes over the comments of its parts. */
    readings_keep_last(files.items, files.len,
                       &(struct notice_sink){warn_in_page, &files.items->profile});
    VEC_FOR_EACH(file, &files)
        TRY_CONTEXT(profile_sum_add(&sum, file->name, file->profile), "cannot add the files");
    profile_sum_take(&sum, &(struct notice_sink){warn_in_page, out}, out);
    return NULL;
}

static int write_files(const struct request *request, struct bytes *out)
{
    const struct site_config *config = &request->site->config;
    int64_t file = request->parameters.file, base = request->parameters.base;
    AUTO_PROFILE struct profile *sum = NULL;
    struct error *error =
        file == ABSENT && config->file_count > 1 ? file_sum(config, base, &sum) : NULL;

    if (error)
        return job_refuse(JOB_BAD_REQUEST, error);
    encode_pair(sum ? sum : config->files[file == ABSENT ? 0 : file].profile,
                base == ABSENT ? NULL : config->files[base].profile, out);
    return JOB_DONE;
}

static struct error *write_live(const struct profile *profile, const struct format_options *options,
                                struct output_file *file)
{
    AUTO_BYTES struct bytes encoded = {0};

    (void)options;
    viewer_encode(profile, &encoded);
    output_file_write(file, encoded.items, encoded.len);
    return NULL;
}

static void serve_profile(void *context, struct http_exchange *exchange)
{
    static const struct format live = {.name = "viewer",
                                       .is_binary = true,
                                       .has_all_types = true,
                                       .names = FORMAT_NAMES_APART,
                                       .write = write_live};
    const struct site_config *config = &((struct site *)context)->config;
    struct parameters asked;

    if (!parse(exchange, &asked))
        return;
    if (asked.has_seconds && config->serve_live) {
        config->serve_live(config->context, exchange, &live);
    } else if (asked.has_seconds) {
        http_exchange_say(exchange, 404, "only an agent takes live profiles");
    } else if (is_asked(asked.range) || is_asked(asked.base_range)) {
        if (check_range(exchange, asked.range) &&
            (!is_asked(asked.base_range) || check_range(exchange, asked.base_range)))
            start((struct request){context, exchange, asked, HTTP_BINARY, .write = write_ranges});
    } else if (!config->file_count || MAX(asked.file, asked.base) >= (int64_t)config->file_count) {
        http_exchange_say(exchange, 404, "no such file: there are %zu", config->file_count);
    } else {
        start((struct request){context, exchange, asked, HTTP_BINARY, .write = write_files});
    }
}

static int write_chart(const struct request *request, struct bytes *out)
{
    const struct store_query query = query_of(request, request->parameters.range);

    if (!request->site->store_folder)
        return refuse_no_store();

    json_t *chart = NULL;
    struct error *error = chart_read(request->site->store_folder, &query,
                                     (size_t)request->parameters.buckets, &chart);

    if (error)
        return history_refuse(error);
    web_json_append(chart, out);
    return JOB_DONE;
}

static void serve_chart(void *context, struct http_exchange *exchange)
{
    struct parameters asked;

    if (!parse(exchange, &asked) || !check_range(exchange, asked.range))
        return;
    if (asked.buckets == ABSENT)
        asked.buckets = DEFAULT_BUCKETS;
    if (!asked.buckets || asked.buckets > CHART_MAX_BUCKETS)
        http_exchange_say(exchange, 400, "buckets: from 1 to %d", CHART_MAX_BUCKETS);
    else
        start((struct request){context, exchange, asked, HTTP_JSON, .write = write_chart});
}

static int write_modes(const struct request *request, struct bytes *out)
{
    const struct store_query query = query_of(request, request->parameters.range);

    if (!request->site->store_folder)
        return refuse_no_store();

    json_t *modes = NULL;
    struct error *error = history_read_modes(request->site->store_folder, &query, &modes);

    if (error)
        return history_refuse(error);
    web_json_append(modes, out);
    return JOB_DONE;
}

static void serve_modes(void *context, struct http_exchange *exchange)
{
    struct parameters asked;

    if (parse(exchange, &asked) && check_range(exchange, asked.range))
        start((struct request){context, exchange, asked, HTTP_JSON, .write = write_modes});
}

static void serve_source(void *context, struct http_exchange *exchange)
{
    const struct site *site = context;

    if (has_source(site))
        source_route_serve(&site->config, site->store_folder != NULL, exchange);
    else
        http_exchange_say(exchange, 404, "no source is served: use cbpfprof view --source-dir DIR");
}

void site_serve_page(void *context, struct http_exchange *exchange)
{
    AUTO_BYTES struct bytes page = {0};

    (void)context;
    viewer_page_served(&page);
    /* The page's own policy is in a meta tag, where this rule has no force. */
    http_exchange_add_header(exchange, "Content-Security-Policy", "frame-ancestors 'none'");
    http_exchange_reply(exchange, 200, HTTP_HTML, bytes_span(&page));
}

static const struct http_route routes[] = {
    {.path = "/viewer/sources", .handle = serve_sources},
    {.path = "/viewer/profile", .handle = serve_profile},
    {.path = "/viewer/chart", .handle = serve_chart},
    {.path = "/viewer/modes", .handle = serve_modes},
    {.path = "/viewer/source", .handle = serve_source},
};

static void judge(void *context, struct http_exchange *exchange)
{
    const struct site *site = context;

    if (site->serves_anyone)
        http_exchange_admit(exchange);
    else
        local_gate_judge(site->gate, site->store_folder, exchange);
}

struct site *site_new(struct event_base *loop, struct http_server *http, struct jobs *jobs,
                      const struct site_config *config)
{
    struct site *site =
        xmemdup(&(struct site){.config = *config, .jobs = jobs, .gate = local_gate_new(loop)},
                sizeof(*site));

    http_server_add_routes(http, routes, ARRAY_LEN(routes), site);
    http_server_set_gate(http, judge, site);
    return site;
}

void site_free(struct site *site)
{
    if (!site)
        return;
    local_gate_free(site->gate);
    free(site->store_folder);
    free(site);
}

void site_configure(struct site *site, const char *store_folder, bool serves_anyone)
{
    free(site->store_folder);
    site->store_folder = store_folder ? xstrdup(store_folder) : NULL;
    site->serves_anyone = serves_anyone;
}

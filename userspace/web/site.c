#include "web/site.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "profile/merge.h"
#include "profile/sample_types.h"
#include "viewer/encode.h"
#include "viewer/page.h"
#include "web/chart.h"
#include "web/history.h"

#define ABSENT (-1)
#define MILLISECOND_NS ((int64_t)NS_PER_MS)
#define MAX_NUMBER (INT64_MAX / MILLISECOND_NS)
#define DEFAULT_BUCKETS 300

struct site {
    struct site_config config;
    struct jobs *jobs;
    char *store_folder;
    size_t request_count;
};

struct parameters {
    int64_t file, from_ms, to_ms, buckets; /* or ABSENT */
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
    struct job *job;
};

static struct error *take_parameter(void *context, const char *name, const char *value)
{
    struct parameters *parameters = context;
    const struct {
        const char *name;
        int64_t *number;
    } numbers[] = {
        {"file", &parameters->file},
        {"from", &parameters->from_ms},
        {"to", &parameters->to_ms},
        {"buckets", &parameters->buckets},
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
    *out = (struct parameters){ABSENT, ABSENT, ABSENT, ABSENT, false, ""};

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
    free(request);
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
    request->job = job_start(model.site->jobs, &(struct job_handlers){work, on_job_done, request});
}

/* A reload can take the store away while a request waits for its turn. */
static int refuse_no_store(void)
{
    return job_refuse(JOB_NOT_FOUND, error_new("there is no history: start with --store DIR"));
}

static struct store_query range_of(const struct request *request)
{
    const struct site_config *config = &request->site->config;
    const char *type = request->parameters.sample_type;

    return (struct store_query){request->parameters.from_ms * MILLISECOND_NS,
                                request->parameters.to_ms * MILLISECOND_NS, config->store_filter,
                                *type ? type : config->store_sample_type};
}

/* Replies, and returns false, where there is no range. */
static bool check_range(struct http_exchange *exchange, const struct parameters *parameters)
{
    if (parameters->from_ms != ABSENT && parameters->from_ms < parameters->to_ms)
        return true;
    http_exchange_say(exchange, 400, "give from and a later to, in Unix milliseconds");
    return false;
}

static bool has_source(const struct site *site)
{
    return site->config.sources && site->config.sources->folders.len;
}

static json_t *text_to_json(const char *text)
{
    AUTO_FREE char *valid = text_to_utf8(text, strlen(text));

    return json_string(valid);
}

/* Frees `value`. */
static void append_json(json_t *value, struct bytes *out)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(12));

    if (!text)
        abort(); /* out of memory */
    VEC_APPEND(out, text, strlen(text));
    json_decref(value);
}

static struct error *read_span(const char *folder, json_t **out)
{
    int64_t from_ns, to_ns;

    TRY(store_read_span(folder, &from_ns, &to_ns));
    if (!to_ns)
        from_ns = to_ns = (int64_t)clock_ns(CLOCK_REALTIME);
    *out = json_pack("{s:I,s:I}", "from", (json_int_t)(from_ns / MILLISECOND_NS), "to",
                     (json_int_t)to_ns / MILLISECOND_NS + 1);
    return NULL;
}

static int write_sources(const struct request *request, struct bytes *out)
{
    const struct site *site = request->site;
    json_t *span = NULL;
    struct error *error = site->store_folder ? read_span(site->store_folder, &span) : NULL;

    if (error)
        return job_refuse(JOB_ERROR, error);

    json_t *files = json_array();

    for (size_t i = 0; i < site->config.file_count; i++)
        json_array_append_new(files,
                              json_pack("{s:o}", "name", text_to_json(site->config.files[i].name)));
    append_json(json_pack("{s:o,s:o?,s:b,s:b}", "files", files, "store", span, "live",
                          site->config.serve_live != NULL, "hasSource", has_source(site)),
                out);
    return JOB_DONE;
}

static void serve_sources(void *context, struct http_exchange *exchange)
{
    start((struct request){context, exchange, .content_type = HTTP_JSON, .write = write_sources});
}

static int write_range(const struct request *request, struct bytes *out)
{
    const struct store_query query = range_of(request);
    AUTO_PROFILE struct profile *profile = NULL;

    if (!request->site->store_folder)
        return refuse_no_store();

    struct error *error =
        history_read_condensed(request->site->store_folder, &query, SITE_MAX_ROWS, &profile);

    if (error)
        return history_refuse(error);
    /* A range that is empty through damage has a warning to show. */
    if (!profile->duration_ns && !profile_sample_count(profile) && !profile->comments.len)
        return job_refuse(JOB_NOT_FOUND, error_new("the store has no interval in that range"));
    viewer_encode(profile, out);
    return JOB_DONE;
}

/* As `convert` does where one file has all the types and another only some. This changes the job's
 * own copy of the files. Returns whether any type went. */
static bool keep_common_types(const struct site_config *config)
{
    const struct profile *narrowest = config->files[0].profile, *widest = narrowest;

    for (size_t i = 1; i < config->file_count; i++) {
        const struct profile *profile = config->files[i].profile;

        if (sample_types_include(profile, widest))
            widest = profile;
        else if (sample_types_include(narrowest, profile))
            narrowest = profile;
        else if (!sample_types_include(profile, narrowest) ||
                 !sample_types_include(widest, profile))
            return false;
    }

    AUTO_PROFILE struct profile *common = sample_types_copy(narrowest);
    bool loses_types = !sample_types_include(narrowest, widest);

    for (size_t i = 0; i < config->file_count; i++)
        sample_types_keep(config->files[i].profile, common);
    return loses_types;
}

static int write_sum(const struct site_config *config, struct bytes *out)
{
    bool loses_types = keep_common_types(config), has_untimed = false;
    struct profile_merger *merger = profile_merger_new(NULL);
    struct error *error = NULL;

    for (size_t i = 0; !error && i < config->file_count; i++) {
        has_untimed |= !config->files[i].profile->moments.len;
        if ((error = profile_merger_add(merger, config->files[i].profile)))
            error = error_wrap(error, "cannot add %s", config->files[i].name);
    }

    AUTO_PROFILE struct profile *sum = profile_merger_take(merger);

    profile_merger_free(merger);
    if (error)
        return job_refuse(JOB_BAD_REQUEST, error);
    if (loses_types)
        viewer_add_warning(sum, "The sum has only the sample types that every file has.");
    if (has_untimed && sum->moments.len) {
        viewer_add_warning(sum, "Some file has no timeline, so the sum has none.");
        VEC_FREE(&sum->moments);
    }
    viewer_encode(sum, out);
    return JOB_DONE;
}

static int write_files(const struct request *request, struct bytes *out)
{
    const struct site_config *config = &request->site->config;
    int64_t file = request->parameters.file;

    if (file == ABSENT && config->file_count > 1)
        return write_sum(config, out);
    viewer_encode(config->files[file == ABSENT ? 0 : file].profile, out);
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
    static const struct format live = {.name = "viewer", .is_binary = true, .write = write_live};
    const struct site_config *config = &((struct site *)context)->config;
    struct parameters asked;

    if (!parse(exchange, &asked))
        return;
    if (asked.has_seconds && config->serve_live) {
        config->serve_live(config->context, exchange, &live);
    } else if (asked.has_seconds) {
        http_exchange_say(exchange, 404, "only an agent takes live profiles");
    } else if (asked.from_ms != ABSENT || asked.to_ms != ABSENT) {
        if (check_range(exchange, &asked))
            start((struct request){context, exchange, asked, HTTP_BINARY, write_range, NULL});
    } else if (!config->file_count || asked.file >= (int64_t)config->file_count) {
        http_exchange_say(exchange, 404, "no such file: there are %zu", config->file_count);
    } else {
        start((struct request){context, exchange, asked, HTTP_BINARY, write_files, NULL});
    }
}

static int write_chart(const struct request *request, struct bytes *out)
{
    const struct store_query query = range_of(request);

    if (!request->site->store_folder)
        return refuse_no_store();

    json_t *chart = NULL;
    struct error *error = chart_read(request->site->store_folder, &query,
                                     (size_t)request->parameters.buckets, &chart);

    if (error)
        return history_refuse(error);
    append_json(chart, out);
    return JOB_DONE;
}

static void serve_chart(void *context, struct http_exchange *exchange)
{
    struct parameters asked;

    if (!parse(exchange, &asked) || !check_range(exchange, &asked))
        return;
    if (asked.buckets == ABSENT)
        asked.buckets = DEFAULT_BUCKETS;
    if (!asked.buckets || asked.buckets > CHART_MAX_BUCKETS)
        http_exchange_say(exchange, 400, "buckets: from 1 to %d", CHART_MAX_BUCKETS);
    else
        start((struct request){context, exchange, asked, HTTP_JSON, write_chart, NULL});
}

static struct error *take_path(void *context, const char *name, const char *value)
{
    char **path = context;

    if (*path || strcmp(name, "path") != 0)
        return error_new("%.64s: the only parameter is one path", name);
    *path = xstrdup(value);
    return NULL;
}

/* Without a token any local user may ask, so a source folder's other files are kept back. A store's
 * names are not at hand: there, hidden files and folders are. */
static bool may_show(const struct site *site, const char *name)
{
    for (size_t i = 0; i < site->config.file_count; i++) {
        const struct profile *profile = site->config.files[i].profile;

        for (uint32_t function = 0; function < profile_function_count(profile); function++) {
            if (!strcmp(profile_string(profile, profile_function(profile, function)->filename),
                        name))
                return true;
        }
    }
    for (const char *at = name; *at; at++) {
        size_t dots = at == name || at[-1] == '/' ? strspn(at, ".") : 0;

        if (dots && (dots > 2 || at[dots] != '/'))
            return false;
    }
    return site->store_folder;
}

static void reply_source(const struct site *site, struct http_exchange *exchange, const char *name)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_BYTES struct bytes body = {0};
    AUTO_FREE char *path = NULL;
    AUTO_ERROR struct error *error = source_files_read(site->config.sources, name, &text, &path);

    if (error) {
        http_exchange_say(exchange, error->errnum == ENOENT ? 404 : 500, "%s", error->message);
        return;
    }
    append_json(json_pack("{s:o,s:o}", "path", text_to_json(path), "text",
                          text_to_json((const char *)text.items)),
                &body);
    http_exchange_reply(exchange, 200, HTTP_JSON, bytes_span(&body));
}

static void serve_source(void *context, struct http_exchange *exchange)
{
    AUTO_FREE char *name = NULL;
    AUTO_ERROR struct error *error = http_exchange_parameters(exchange, take_path, &name);

    if (!has_source(context))
        http_exchange_say(exchange, 404, "no source is served: use cbpfprof view --source-dir DIR");
    else if (error || !name)
        http_exchange_say(exchange, 400, "%s", error ? error->message : "give a path");
    else if (!may_show(context, name))
        http_exchange_say(exchange, 404, "%.300s is hidden, or is not a source file of the profile",
                          name);
    else
        reply_source(context, exchange, name);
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
    {.path = "/viewer/source", .handle = serve_source},
};

struct site *site_new(struct http_server *http, struct jobs *jobs, const struct site_config *config)
{
    struct site *site = xmemdup(&(struct site){.config = *config, .jobs = jobs}, sizeof(*site));

    http_server_add_routes(http, routes, ARRAY_LEN(routes), site);
    return site;
}

void site_free(struct site *site)
{
    if (site)
        free(site->store_folder);
    free(site);
}

void site_set_store(struct site *site, const char *folder)
{
    free(site->store_folder);
    site->store_folder = folder ? xstrdup(folder) : NULL;
}

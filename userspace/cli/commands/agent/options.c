#include "cli/commands/agent/options.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/duration.h"
#include "base/size.h"
#include "base/text.h"
#include "capture/mode.h"
#include "profile/streams.h"

#define DEFAULT_FREQUENCY_HZ 19
#define DEFAULT_INTERVAL_NS (10 * NS_PER_SECOND)
#define DEFAULT_HEAP_INTERVAL_NS (60 * NS_PER_SECOND)
#define DEFAULT_RETENTION_NS (NS_PER_SECOND * 7 * 24 * 3600)
#define DEFAULT_STORE_BYTES (KIB * MIB)
#define MIN_INTERVAL_MS 100
#define MIN_STORE_KIB 64
#define MAX_STORE_BYTES 0x1p60
#define MAX_PAIRS 64
#define MAX_LABEL_BYTES 1024

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    uint64_t *interval_ns = &((struct agent_settings *)settings)->interval_ns;

    (void)flag;
    return flag_parse_interval(value, MIN_INTERVAL_MS, interval_ns);
}

static struct error *set_heap_interval(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return flag_parse_interval(value, MIN_INTERVAL_MS,
                               &((struct agent_settings *)settings)->heap_interval_ns);
}

static struct error *set_retention(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    /* "30" is seconds everywhere else. Meant as days, it would remove the whole history. */
    if (!value[strspn(value, "0123456789.")])
        return error_new("give a unit, as in 30d or 12h");
    return duration_parse(value, &((struct agent_settings *)settings)->store_limits.retention_ns);
}

static struct error *set_store_size(void *settings, const struct flag *flag, const char *value)
{
    double bytes;

    (void)flag;
    TRY(size_parse(value, &bytes));
    if (bytes < MIN_STORE_KIB * KIB)
        return error_new("the smallest store is %dK", MIN_STORE_KIB);
    if (bytes > MAX_STORE_BYTES)
        return error_new("no disk is that large");
    ((struct agent_settings *)settings)->store_limits.max_bytes = (uint64_t)bytes;
    return NULL;
}

static struct error *add_pair(struct pairs *pairs, const char *key, const char *value)
{
    const char *earlier = pairs_get(pairs, key);

    if (earlier && strcmp(earlier, value) != 0)
        return error_new("%.100s has another value already", key);
    pairs_set(pairs, key, value);
    return pairs->len > MAX_PAIRS ? error_new("at most %d can be given", MAX_PAIRS) : NULL;
}

static struct error *set_header(void *settings, const struct flag *flag, const char *value)
{
    const char *colon = strchr(value, ':');

    (void)flag;
    if (!colon || colon == value)
        return error_new("expected 'NAME: VALUE'");

    AUTO_FREE char *name = xasprintf("%.*s", (int)(colon - value), value);

    return add_pair(&((struct agent_settings *)settings)->headers, name,
                    colon + 1 + strspn(colon + 1, " \t"));
}

static struct error *set_label(void *settings, const struct flag *flag, const char *value)
{
    static const char *const taken[] = {"pid", "tid", "comm", "thread_comm", "executable"};
    const char *equals = strchr(value, '=');
    AUTO_FREE char *key = xasprintf("%.*s", (int)strcspn(value, "="), value);

    (void)flag;
    if (!equals || !*key || !equals[1] || strpbrk(key, " \t\r\n"))
        return error_new("expected KEY=VALUE");
    if (strlen(value) > MAX_LABEL_BYTES || !text_is_utf8(value, strlen(value)))
        return error_new("a label is at most %d bytes of UTF-8", MAX_LABEL_BYTES);
    for (size_t i = 0; i < ARRAY_LEN(taken); i++) {
        if (!strcmp(key, taken[i]))
            return error_new("every sample has its own %s: choose another key", key);
    }
    return add_pair(&((struct agent_settings *)settings)->labels, key, equals + 1);
}

static struct error *set_collect(void *settings, const struct flag *flag, const char *value)
{
    AUTO_FREE char *list = xstrdup(value);

    (void)flag;
    for (char *rest = list, *name; (name = strsep(&rest, ","));) {
        enum stream_id stream = stream_by_name(name + strspn(name, " "));

        if (stream == STREAM_COUNT)
            return error_new("expected some of cpu, off-cpu and heap, as in cpu,heap");
        ((struct agent_options *)settings)->streams |= 1u << stream;
    }
    return NULL;
}

static const struct flag profiles[] = {
    {"collect", 0, "LIST", "the streams to keep: cpu (the default), off-cpu, heap",
     .set = set_collect, .hint.choices = "cpu off-cpu heap cpu,off-cpu cpu,heap cpu,off-cpu,heap",
     .is_repeatable = true},
    {"interval", 0, "TIME", "close a profile each TIME (default 10s)", .set = set_interval},
    {"heap-interval", 0, "TIME", "read the heaps each TIME (default 1m)", .set = set_heap_interval},
    {"oom-dir", 0, "DIR", "save heap profiles here after OOM kills (default STORE/oom)",
     FLAG_TEXT(struct agent_settings, oom_folder)},
    {"label", 0, "KEY=VALUE", "give every sample this label; may be repeated", .set = set_label,
     .is_repeatable = true},
    {"dwarf", 0, NULL, "read DWARF for lines and inlined calls, at more CPU",
     FLAG_SWITCH(struct agent_settings, reads_dwarf)},
};

static const struct flag history[] = {
    {"store", 0, "DIR", "keep profiles in DIR, for `cbpfprof query`",
     FLAG_TEXT(struct agent_settings, store_folder)},
    {"retention", 0, "TIME", "remove what is older (default 7d)", .set = set_retention},
    {"store-size", 0, "SIZE", "remove the oldest beyond SIZE (default 1G)", .set = set_store_size},
};

static const struct flag pushes[] = {
    {"push-pyroscope", 0, "URL", "send each profile to Pyroscope",
     FLAG_TEXT(struct agent_settings, push_urls[PUSH_PYROSCOPE])},
    {"push-otlp", 0, "URL", "send each profile as OTLP over HTTP",
     FLAG_TEXT(struct agent_settings, push_urls[PUSH_OTLP])},
    {"header", 0, "'NAME: VALUE'", "add this to each push; may be repeated", .set = set_header,
     .is_repeatable = true},
    {"ca-file", 0, "FILE", "trust these certificates in place of the system's",
     FLAG_TEXT(struct agent_settings, ca_file)},
};

static const struct flag serving[] = {
    {"listen", 0, "ADDR:PORT", "serve profiles, metrics and health over HTTP",
     FLAG_TEXT(struct agent_settings, server.listen)},
    {"token-file", 0, "FILE", "require the bearer token in FILE",
     FLAG_TEXT(struct agent_settings, server.token_file)},
    {"no-token", 0, NULL, "serve anyone: other users, and other hosts",
     FLAG_SWITCH(struct agent_settings, server.waives_token)},
};

static const struct flag kubernetes[] = {
    {"node", 0, "NAME", "this node's name", FLAG_TEXT(struct agent_settings, pods.node)},
    {"kubernetes-api", 0, "URL", "ask this API server, or in-cluster, for pods",
     FLAG_TEXT(struct agent_settings, pods.api_url)},
    {"kubernetes-credentials", 0, "DIR", "holds token and ca.crt for it",
     FLAG_TEXT(struct agent_settings, pods.credentials_folder)},
    {"pod-logs", 0, "DIR", "learn pods from the kubelet's /var/log/containers",
     FLAG_TEXT(struct agent_settings, pods.log_folder)},
};

/* Leaves out --heap-rate: each process that an agent reads has a rate of its own. */
static bool derive_sampling(size_t index, struct flag *out)
{
    for (size_t i = 0; i <= index; i++) {
        if (!flag_group_get(&sampling_flags, i, out))
            return false;
        index += out->name && !strcmp(out->name, "heap-rate");
    }
    if (out->short_name == 'F')
        out->help = "samples a second on each CPU (default 19)";
    if (out->name && !strcmp(out->name, "heap"))
        out->help = "the same as --collect heap";
    return true;
}

static const struct flag_group profile_group = {"Profiles", profiles, ARRAY_LEN(profiles), NULL};
static const struct flag_group store_group = {"Store", history, ARRAY_LEN(history), NULL};
static const struct flag_group push_group = {"Push", pushes, ARRAY_LEN(pushes), NULL};
static const struct flag_group server_group = {"HTTP", serving, ARRAY_LEN(serving), NULL};
static const struct flag_group pod_group = {"Kubernetes", kubernetes, ARRAY_LEN(kubernetes), NULL};
static const struct flag_group sampling_group = {"Sampling", NULL, 0, derive_sampling};

const struct flag_use agent_flags[] = {
    {&config_flags, 0},
    {&profile_group, offsetof(struct agent_options, settings)},
    {&store_group, offsetof(struct agent_options, settings)},
    {&push_group, offsetof(struct agent_options, settings)},
    {&server_group, offsetof(struct agent_options, settings)},
    {&pod_group, offsetof(struct agent_options, settings)},
    {&target_flags, offsetof(struct agent_options, capture)},
    {&sampling_group, offsetof(struct agent_options, capture)},
    {&runtime_flags, offsetof(struct agent_options, capture)},
    {&symbol_flags, offsetof(struct agent_options, symbols)},
    {&console_flags, offsetof(struct agent_options, console)},
    {0},
};

static const struct flag_traits traits[] = {
    {.name = "label", .separators = ",\n", .joiner = "="},
    {.name = "header", .separators = "\n", .joiner = ": ", .is_secret = true},
    {.name = "debug-dir", .separators = ":\n"},
    {.name = "collect", .separators = "\n"},
    {.name = "event", .separators = "\n"},
    {.name = "pid", .separators = "\n"},
    {.name = "tid", .separators = "\n"},
    {.name = "cpu", .separators = "\n"},
    {0},
};

static void destroy(struct agent_settings *settings)
{
    _Static_assert(offsetof(struct agent_options, settings) == 0, "the cast needs this");
    struct agent_options *options = (struct agent_options *)settings;

    pairs_free(&settings->headers);
    pairs_free(&settings->labels);
    capture_options_free(&options->capture);
    symbol_options_free(&options->symbols);
    config_free(&options->config);
    free(options->session_key);
    free(options->mode_key);
    free(options);
}

struct agent_options *agent_options_new(void)
{
    struct agent_options *options = xcalloc(1, sizeof(*options));

    options->capture.config.frequency_hz = DEFAULT_FREQUENCY_HZ;
    options->settings = (struct agent_settings){
        .capture = &options->capture.config,
        .debug = &options->symbols.debug,
        .rewrite = &options->symbols.rewrite,
        .interval_ns = DEFAULT_INTERVAL_NS,
        .store_limits = {DEFAULT_RETENTION_NS, DEFAULT_STORE_BYTES},
        .holders = 1,
        .destroy = destroy,
    };
    return options;
}

static bool shapes_session(const struct config_slot *slot)
{
    return slot->use->offset == offsetof(struct agent_options, capture) ||
           (slot->flag.name &&
            (!strcmp(slot->flag.name, "collect") || !strcmp(slot->flag.name, "dwarf") ||
             !strcmp(slot->flag.name, "debug-dir")));
}

/* The flags of the sources come after the sampling group's own. */
static bool shapes_mode(const struct config_slot *slot)
{
    struct flag flag;

    for (size_t i = sampling_flags.count; flag_group_get(&sampling_flags, i, &flag); i++) {
        if (flag.name == slot->flag.name && flag.short_name == slot->flag.short_name)
            return true;
    }
    return false;
}

static char *make_key(const struct config *config, bool (*is_part)(const struct config_slot *slot))
{
    struct bytes key = {0};

    VEC_FOR_EACH(slot, &config->slots) {
        if (!is_part(slot))
            continue;
        VEC_FOR_EACH(value, &slot->values) {
            AUTO_FREE char *part = xasprintf("%s\n", value->text ? value->text : "");

            VEC_APPEND(&key, part, strlen(part));
        }
        VEC_PUSH(&key, '\f');
    }
    VEC_PUSH(&key, '\0');
    return (char *)key.items;
}

static struct error *check_outlets(const struct agent_settings *settings)
{
    bool has_outlet = settings->store_folder || settings->server.listen;

    for (size_t i = 0; i < PUSH_PROTOCOL_COUNT; i++) {
        struct push_config push = agent_settings_push(settings, i);

        if (push.url)
            TRY_CONTEXT(push_config_check(&push), "--push-%s", push_protocol_name(i));
        has_outlet |= push.url != NULL;
    }
    if (!has_outlet)
        return error_new("the profiles have nowhere to go: give --store, --push-pyroscope, "
                         "--push-otlp or --listen");
    return settings->server.listen ? server_config_check(&settings->server) : NULL;
}

static bool wants(const struct agent_options *options, enum stream_id stream)
{
    return options->streams >> stream & 1;
}

/* In an agent --heap is no mode, but another way to ask for that stream. */
static struct error *choose_streams(struct agent_options *options)
{
    struct capture_config *capture = &options->capture.config;
    const char *flag = options->streams ? "--collect" : "--heap";

    options->streams |= (unsigned)capture->heap.is_on << STREAM_HEAP;
    capture->heap.is_on = false;
    if (options->streams && capture_has_mode(capture))
        return error_new("%s cannot go with --event, --off-cpu, --wall or --probe, which each "
                         "replace the streams",
                         flag);
    if (options->streams && !wants(options, STREAM_CPU) && capture->include_idle)
        return error_new("--idle needs the stream cpu: an idle CPU neither waits nor allocates");
    options->mode_key = capture_has_mode(capture) ? make_key(&options->config, shapes_mode) : NULL;
    capture->heap = (struct heap_config){
        .is_on = wants(options, STREAM_HEAP),
        .is_beside_cpu = wants(options, STREAM_HEAP) && wants(options, STREAM_CPU),
        .is_continuous = true,
        .max_blocks = capture->heap.max_blocks,
    };

    /* This knows the modes, of which it allows one at a time. */
    TRY(capture_options_check(&options->capture));
    if (wants(options, STREAM_OFF_CPU)) {
        capture->off_cpu = (struct off_cpu_config){
            .is_on = true, .is_sampled = true, .is_beside_cpu = wants(options, STREAM_CPU)};
    }
    return NULL;
}

static struct error *choose_heap_interval(struct agent_settings *settings)
{
    if (settings->heap_interval_ns && settings->heap_interval_ns < settings->interval_ns)
        return error_new("--heap-interval is shorter than --interval, and an interval holds only "
                         "one reading: shorten --interval too");
    if (!settings->heap_interval_ns)
        settings->heap_interval_ns = MAX(DEFAULT_HEAP_INTERVAL_NS, settings->interval_ns);
    return NULL;
}

struct error *agent_options_load(struct agent_options *options, char **argv)
{
    struct agent_settings *settings = &options->settings;

    TRY(config_load(&options->config, agent_flags, traits, argv, options));
    TRY(console_check_usage(&options->console));
    TRY(choose_streams(options));
    options->capture.config.verbose = options->console.verbose;
    settings->session_key = options->session_key = make_key(&options->config, shapes_session);
    settings->mode_key = options->mode_key;
    TRY(choose_heap_interval(settings));
    settings->server.store_folder = settings->store_folder;
    return check_outlets(settings);
}

void agent_options_warn(const struct agent_options *options, const struct notice_sink *notices)
{
    const struct server_config *server = &options->settings.server;

    if (server->token_file && !server->listen)
        notice(notices, NOTICE_WARNING,
               "--token-file has no effect without --listen; a push takes its token from --header");
}

#include "cli/flags/capture_flags.h"

#include <stdlib.h>
#include <string.h>

#include "base/pattern.h"
#include "cli/flags/source_flags.h"
#include "cli/run/child.h"
#include "process/cgroup.h"
#include "runtime/runtime.h"

#define DIGITS "0123456789"

static struct capture_config *config_of(void *settings)
{
    return &((struct capture_options *)settings)->config;
}

static struct error *add_tasks(const char *text, struct id_list *tasks)
{
    TRY(id_list_parse(text, CAPTURE_MAX_PID, tasks));
    if (id_list_has(tasks, 0))
        return error_new("0 is the idle task, which --idle includes");
    return NULL;
}

static struct error *set_pids(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return add_tasks(value, &config_of(settings)->target.pids);
}

static struct error *set_tids(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return add_tasks(value, &config_of(settings)->target.tids);
}

static struct error *set_cpus(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return id_list_parse(value, CAPTURE_MAX_CPU, &config_of(settings)->target.cpus);
}

static struct error *set_comm(void *settings, const struct flag *flag, const char *value)
{
    struct capture_target *target = &config_of(settings)->target;
    struct pattern *pattern;

    (void)flag;
    if (target->comm_regex)
        return error_new("only one pattern can be given: join them with |");
    TRY(pattern_compile(value, &pattern));
    pattern_free(pattern);
    target->comm_regex = value;
    return NULL;
}

static struct error *set_cgroup(void *settings, const struct flag *flag, const char *value)
{
    struct capture_target *target = &config_of(settings)->target;

    (void)flag;
    if (target->cgroup_path)
        return error_new("only one cgroup can be given: name a parent of both");
    target->cgroup_path = value;
    return NULL;
}

static struct error *set_container(void *settings, const struct flag *flag, const char *value)
{
    struct capture_target *target = &config_of(settings)->target;
    const char *runtime_end = strstr(value, "://"); /* as kubectl shows an ID */
    const char *id = runtime_end ? runtime_end + strlen("://") : value;
    size_t len = strspn(id, DIGITS "abcdef");

    (void)flag;
    if (target->container_id)
        return error_new("only one container can be given");
    if (id[len] || len < CONTAINER_ID_MIN_DIGITS || len > CONTAINER_ID_DIGITS)
        return error_new("expected a container's ID, not its name: %d to %d lower-case hex digits",
                         CONTAINER_ID_MIN_DIGITS, CONTAINER_ID_DIGITS);
    target->container_id = id;
    return NULL;
}

static const struct flag targets[] = {
    {"all", 'a', NULL, "every process (the default without a COMMAND)",
     FLAG_SWITCH(struct capture_options, all)},
    {"pid", 'p', "LIST", "these processes and their future children", .set = set_pids,
     .hint.kind = VALUE_PIDS, .is_repeatable = true},
    {"tid", 't', "LIST", "these threads", .set = set_tids, .is_repeatable = true},
    {"comm", 0, "REGEX", "only processes whose name matches", .set = set_comm,
     .is_repeatable = true},
    {"cgroup", 0, "PATH", "only this cgroup v2 folder and those below it", .set = set_cgroup,
     .hint.kind = VALUE_FOLDER, .is_repeatable = true},
    {"container", 0, "ID", "only this container: its ID, or the first 12 digits",
     .set = set_container, .is_repeatable = true},
    {"cpu", 'C', "LIST", "only these CPUs, as in 0-3,8", .set = set_cpus, .is_repeatable = true},
};

const struct flag_group target_flags = {"Target", targets, ARRAY_LEN(targets), NULL};

static const struct flag users[] = {
    {"user", 0, "NAME", "run COMMAND as this user or UID (under sudo, its caller)",
     FLAG_TEXT(struct capture_options, wanted_user)},
};

const struct flag_group command_flags = {"Command", users, ARRAY_LEN(users), NULL};

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, DIGITS)];
}

static struct error *set_frequency(void *settings, const struct flag *flag, const char *value)
{
    unsigned long long hz = is_number(value) ? strtoull(value, NULL, 10) : 0;

    (void)flag;
    if (hz < 1 || hz > CAPTURE_MAX_FREQUENCY_HZ)
        return error_new("expected a whole number from 1 to %d", CAPTURE_MAX_FREQUENCY_HZ);
    config_of(settings)->frequency_hz = (uint32_t)hz;
    ((struct capture_options *)settings)->has_frequency = true;
    return NULL;
}

static struct error *set_unwind(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    if (!strcmp(value, "auto"))
        config_of(settings)->unwind = UNWIND_AUTO;
    else if (!strcmp(value, "fp"))
        config_of(settings)->unwind = UNWIND_FRAME_POINTERS;
    else
        return error_new("expected auto or fp");
    return NULL;
}

static struct error *set_backend(void *settings, const struct flag *flag, const char *value)
{
    static const char *const names[] = {
        [BACKEND_AUTO] = "auto", [BACKEND_BPF] = "bpf", [BACKEND_PERF] = "perf"};

    (void)flag;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (!strcmp(value, names[i])) {
            config_of(settings)->backend = (enum backend_choice)i;
            return NULL;
        }
    }
    return error_new("expected auto, bpf or perf");
}

/* The number is perf's depth or copy size, neither of which we need. */
static bool is_perf_mode(const char *value, const char *mode)
{
    size_t len = strlen(mode);

    return !strncmp(value, mode, len) &&
           (!value[len] || (value[len] == ',' && is_number(value + len + 1)));
}

static struct error *set_call_graph(void *settings, const struct flag *flag, const char *value)
{
    if (is_perf_mode(value, "fp"))
        return set_unwind(settings, flag, "fp");
    if (is_perf_mode(value, "dwarf"))
        return set_unwind(settings, flag, "auto");
    return error_new("expected fp or dwarf[,SIZE]");
}

static struct error *ignore_runtimes(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    config_of(settings)->ignored_runtimes = (1u << RUNTIME_COUNT) - 1;
    return NULL;
}

static struct error *ignore_runtime(void *settings, const struct flag *flag, const char *value)
{
    (void)value;
    for (uint32_t id = 0; id < RUNTIME_COUNT; id++) {
        if (!strcmp(flag->name, runtimes[id]->off_flag))
            config_of(settings)->ignored_runtimes |= 1u << id;
    }
    return NULL;
}

static bool derive_runtime_flag(size_t index, struct flag *out)
{
    if (index >= RUNTIME_COUNT)
        return false;
    *out = (struct flag){runtimes[index]->off_flag, 0, NULL, "likewise, for this runtime alone",
                         .set = ignore_runtime};
    return true;
}

static const struct flag all_runtimes[] = {
    {"no-runtimes", 0, NULL, "show only native frames, and read no runtime's memory",
     .set = ignore_runtimes},
};

const struct flag_group runtime_flags = {"Language runtimes", all_runtimes, ARRAY_LEN(all_runtimes),
                                         derive_runtime_flag};

static const struct flag sampling[] = {
    {"freq", 'F', "HZ", "samples a second on each CPU (default 99)", .set = set_frequency},
    {"unwind", 0, "MODE", "auto (the default): by unwind tables; fp: frame pointers only",
     .set = set_unwind, .hint.choices = "auto fp"},
    {"backend", 0, "NAME", "bpf, perf (plain perf events), or auto: bpf where it is allowed",
     .set = set_backend, .hint.choices = "auto bpf perf"},
    {"idle", 0, NULL, "also sample CPUs that have nothing to run",
     FLAG_SWITCH(struct capture_options, config.include_idle)},
    {NULL, 'g', NULL, "as in perf; stacks are always recorded", .set = flag_set_nothing},
    {"call-graph", 0, "MODE", "as in perf: fp, or dwarf for --unwind auto", .set = set_call_graph,
     .hint.choices = "fp dwarf", .same_as = "unwind"},
};

static const struct source_flags *const sources[] = {&event_flags, &off_cpu_flags, &probe_flags,
                                                     &heap_flags};

static bool derive_source_flag(size_t index, struct flag *out)
{
    for (size_t i = 0; i < ARRAY_LEN(sources); index -= sources[i++]->count) {
        if (index < sources[i]->count) {
            *out = sources[i]->flags[index];
            return true;
        }
    }
    return false;
}

const struct flag_group sampling_flags = {"Sampling", sampling, ARRAY_LEN(sampling),
                                          derive_source_flag};

static struct error *check_sources(const struct capture_options *options)
{
    const struct capture_config *config = &options->config;
    const char *given[ARRAY_LEN(sources)];
    size_t count = 0;

    if (config->event.count)
        given[count++] = "--event";
    if (config->off_cpu.is_on)
        given[count++] = config->off_cpu.is_wall ? "--wall" : "--off-cpu";
    if (config->probe.text)
        given[count++] = "--probe";
    if (config->heap.is_on && !config->off_cpu.is_sampled)
        given[count++] = "--heap";
    if (count > 1)
        return error_new("%s cannot go with %s: record each in a run of its own", given[0],
                         given[1]);
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        if (sources[i]->check)
            TRY(sources[i]->check(options));
    }
    return NULL;
}

struct error *capture_options_take_command(struct capture_options *options,
                                           const struct arguments *arguments)
{
    struct capture_target *target = &options->config.target;
    bool names_processes = options->all || target->pids.len || target->tids.len ||
                           target->cgroup_path || target->container_id;

    if (arguments->words.len)
        return error_new("unexpected argument '%s': put -- before a command to run",
                         arguments->words.items[0]);
    if (arguments->rest && !arguments->rest[0])
        return error_new("-- needs a command after it");
    if (options->wanted_user && !arguments->rest)
        return error_new("--user needs a command to run, after --");
    target->follows_command = arguments->rest && !names_processes;
    if (target->follows_command)
        options->config.heap.probed_program = arguments->rest[0];
    return arguments->rest ? child_choose_user(options->wanted_user, &options->user) : NULL;
}

struct error *capture_options_check(const struct capture_options *options)
{
    const struct capture_target *target = &options->config.target;

    if (options->all && (target->pids.len || target->tids.len))
        return error_new("-a means every process, so it cannot go with %s",
                         target->pids.len ? "--pid" : "--tid");
    return check_sources(options);
}

struct error *capture_options_resolve(struct capture_options *options,
                                      const struct debug_search *debug,
                                      const struct notice_sink *notices)
{
    options->debug = debug;
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        if (sources[i]->resolve)
            TRY(sources[i]->resolve(options, notices));
    }
    return NULL;
}

void capture_options_free(struct capture_options *options)
{
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        if (sources[i]->release)
            sources[i]->release(options);
    }
    free(TAKE(options->config.heap.preloaded_path));
    account_free(&options->user);
    VEC_FREE(&options->config.target.pids);
    VEC_FREE(&options->config.target.tids);
    VEC_FREE(&options->config.target.cpus);
}

/* What an operator writes: the agent's file and variables, flags, events, times and patterns. */

#include <stdio.h>

#include "base/duration.h"
#include "base/pattern.h"
#include "base/time_text.h"
#include "cli/commands.h"
#include "cli/commands/agent/options.h"
#include "event/spec.h"
#include "harness.h"
#include "net/http_access.h"

#define NOW_UNIX_NS INT64_C(1700000000000000000)
#define MAX_WORDS 32
#define PMU "bus/event_source/devices/cpu/"

enum {
    AGENT_FILE,
    AGENT_VARIABLES,
    EVENTS,
    VALUE,
    PATTERN,
    FIRST_COMMAND
};

static const struct command *const parsed[] = {&record_command,  &stat_command, &top_command,
                                               &report_command,  &diff_command, &query_command,
                                               &annotate_command};

static void load_agent(char **argv)
{
    struct agent_options *options = agent_options_new();
    AUTO_SETTINGS struct agent_settings *settings = &options->settings;

    if (fuzz_succeeds(agent_options_load(options, argv)))
        REQUIRE(settings->interval_ns && settings->store_limits.max_bytes);
    config_check_variables(&options->config, &(struct notice_sink){0});
}

static void load_variables(struct span input)
{
    static const char *const names[] = {"CBPFPROF_LABEL",     "CBPFPROF_HEADER",
                                        "CBPFPROF_PUSH_OTLP", "CBPFPROF_DEBUG_DIR",
                                        "CBPFPROF_DWARF",     "CBPFPROF_PID"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *value = fuzz_next_text(&input);

        setenv(names[i], value, 1);
    }
    load_agent((char *[]){NULL});
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        unsetenv(names[i]);
}

static void parse_flags(const struct command *command, struct span input)
{
    char *argv[MAX_WORDS + 1] = {0};
    AUTO_FREE void *options = xcalloc(1, command->options_size);

    for (size_t i = 0; i < MAX_WORDS && input.len; i++)
        argv[i] = fuzz_next_text(&input);
    fuzz_succeeds(command_parse(command, argv, options));
    command_release(command, options);
    for (size_t i = 0; i < MAX_WORDS; i++)
        free(argv[i]);
}

/* A list of events, and then the files of a made-up sysfs. */
static void parse_events(struct span input)
{
    static const char *const files[] = {PMU "type",
                                        PMU "cpus",
                                        PMU "format/event",
                                        PMU "events/mem-loads",
                                        PMU "events/mem-loads.scale",
                                        "kernel/tracing/events/sched/sched_switch/id"};
    AUTO_FREE char *list = fuzz_next_text(&input);
    AUTO_EVENT_SPECS struct event_specs specs = {0};

    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        AUTO_FREE char *content = fuzz_next_text(&input);

        fuzz_scratch_write(files[i], fuzz_span(content));
    }
    if (!fuzz_succeeds(event_specs_parse(fuzz_scratch(), list, &specs)))
        return;
    VEC_FOR_EACH(spec, &specs)
        REQUIRE(spec->name && spec->variants.len);
}

static void parse_value(struct span input)
{
    AUTO_FREE char *text = fuzz_text(input);
    AUTO_VEC struct id_list ids = {0};
    struct http_address address;
    uint64_t duration_ns;
    int64_t unix_ns;

    if (fuzz_succeeds(duration_parse(text, &duration_ns)))
        REQUIRE(duration_ns && duration_ns <= NS_PER_SECOND * DURATION_MAX_DAYS * 24 * 3600);
    if (fuzz_succeeds(time_text_parse(text, NOW_UNIX_NS, &unix_ns))) {
        time_text_range_end(text, NOW_UNIX_NS, unix_ns);
        free(time_text_format(unix_ns));
    }
    if (fuzz_succeeds(id_list_parse(text, 255, &ids))) {
        VEC_FOR_EACH(id, &ids)
            REQUIRE(*id <= 255);
    }
    if (fuzz_succeeds(http_address_parse(text, &address))) {
        AUTO_FREE char *again = http_address_text(&address);

        REQUIRE_OK(http_address_parse(again, &address));
    }
}

static void match_pattern(struct span input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct pattern *pattern = NULL;

    if (!fuzz_succeeds(pattern_compile(text, &pattern)))
        return;
    pattern_matches(pattern, "std::vector<int>::push_back");
    pattern_free(pattern);
}

void fuzz_one(struct span input)
{
    unsigned kind = fuzz_choose(&input, FIRST_COMMAND + ARRAY_LEN(parsed));

    if (kind == AGENT_FILE) {
        fuzz_file(input);
        load_agent((char *[]){"--config", (char *)fuzz_file_path(), NULL});
    } else if (kind == AGENT_VARIABLES) {
        load_variables(input);
    } else if (kind == EVENTS) {
        parse_events(input);
    } else if (kind == VALUE) {
        parse_value(input);
    } else if (kind == PATTERN) {
        match_pattern(input);
    } else {
        parse_flags(parsed[kind - FIRST_COMMAND], input);
    }
}

static void seed_flags(unsigned kind, const struct flag_use *uses)
{
    static const char *const values[] = {"1", "1.5s", "2G", "a=b:c", "https://u:p@[::1]:80/a"};
    struct flag flag;

    for (; uses->group; uses++) {
        for (size_t i = 0; flag_group_get(uses->group, i, &flag); i++) {
            for (size_t value = 0; flag.name && value < ARRAY_LEN(values); value++) {
                AUTO_FREE char *text = kind == AGENT_FILE
                                           ? xasprintf("store: /s\n%s: %s\n", flag.name,
                                                       flag.value_name ? values[value] : "true")
                                           : xasprintf("--%s\f%s\f--\fls", flag.name,
                                                       flag.value_name ? values[value] : "-v");

                seed_write_choice(kind, fuzz_span(text));
            }
        }
    }
}

static void seed_file(const char *path, struct span content)
{
    (void)path;
    seed_write_choice(AGENT_FILE, content);
}

void fuzz_make_seeds(void)
{
    static const char *const events[] = {"cycles:u,task-clock,r1a2:ppp,L1-dcache-load-misses",
                                         "sched:sched_switch", "cpu/mem-loads,name=a/P",
                                         "cpu/event=0x3c,config1=2/k,mem-loads,cpu/cycles/"};
    static const char *const values[] = {"1h30m",
                                         "0.5",
                                         "-15m",
                                         "now",
                                         "2026-03-01T03:12:00.5+01:00",
                                         "2026-03-01 03:12",
                                         "03:12",
                                         "0-3,8",
                                         "[::1]:80",
                                         "localhost:0",
                                         "127.0.0.1:7"};

    seed_flags(AGENT_FILE, agent_flags);
    for (unsigned i = 0; i < ARRAY_LEN(parsed); i++)
        seed_flags(FIRST_COMMAND + i, parsed[i]->flags);
    seed_each_fixture("agent.yaml", seed_file);
    seed_write_choice(AGENT_FILE, fuzz_span("listen: ':80'\nlabel: {a: b}\nheader:\n  A: &x b\n"
                                            "event: [cycles, *x]\nnode: ~\n---\n"));
    seed_write_choice(AGENT_VARIABLES,
                      fuzz_span("a=b,c=d\fA: b\nC: d\fhttp://h:1\f/a:/b\ftrue\f1"));
    for (size_t i = 0; i < ARRAY_LEN(events); i++) {
        AUTO_FREE char *text =
            xasprintf("%s\f4\f0-3\fconfig:0-7,32-35\fevent=0xcd\f1e-3\f316", events[i]);

        seed_write_choice(EVENTS, fuzz_span(text));
    }
    for (size_t i = 0; i < ARRAY_LEN(values); i++)
        seed_write_choice(VALUE, fuzz_span(values[i]));
    seed_write_choice(PATTERN, fuzz_span("^(std::|[[:alpha:]_]{2,4})+.*\\.push[^]a-z]?$"));
}

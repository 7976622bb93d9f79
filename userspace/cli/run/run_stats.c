#include "cli/run/run_stats.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "io/output_file.h"

static uint64_t timeval_to_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

uint64_t run_stats_read_cpu_ns(void)
{
    struct rusage children = {0};

    getrusage(RUSAGE_CHILDREN, &children);
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) + timeval_to_ns(children.ru_utime) +
           timeval_to_ns(children.ru_stime);
}

/* Not getrusage, whose peak includes the program that we were before exec. */
uint64_t run_stats_read_peak_rss_bytes(void)
{
    AUTO_BYTES struct bytes status = {0};
    AUTO_ERROR struct error *error = file_read("/proc/self/status", MIB, &status);
    const char *line = error ? NULL : strstr((const char *)status.items, "\nVmHWM:");

    return line ? strtoull(line + strlen("\nVmHWM:"), NULL, 10) * KIB : 0;
}

uint64_t run_stats_lost(const struct session_stats *stats)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < LOSS_REASON_COUNT; i++)
        sum += stats->lost[i];
    return sum;
}

double run_stats_whole_share(const struct session_stats *stats)
{
    uint64_t stacks = stats->samples_stored - stats->unsampled;

    return stacks ? (double)(stats->whole_stacks - stats->unsampled) / (double)stacks : 0;
}

static void put(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

static void put_reasons(json_t *root, const struct session_stats *stats)
{
    json_t *truncated = json_object();
    json_t *lost = json_object();

#define X(name, key, text) put(truncated, key, stats->truncated[TRUNCATED_##name]);
    TRUNCATION_REASONS(X)
#undef X
#define X(name, key, text) put(lost, key, stats->lost[LOSS_##name]);
    LOSS_REASONS(X)
#undef X
    json_object_set_new(root, "truncated", truncated);
    json_object_set_new(root, "lost", lost);
}

static json_t *type_names(const struct measures *measures)
{
    json_t *names = json_array();

    for (size_t i = 0; i < measures->len; i++)
        json_array_append_new(names, json_string(measures->items[i].type));
    return names;
}

static json_t *to_json(const struct run_stats *stats)
{
    const struct session_stats *session = &stats->session;
    json_t *root = json_object();

#define PUT_FIELD(owner, field) put(root, #field, (owner)->field)
    json_object_set_new(root, "version", json_string(CBPFPROF_VERSION));
    json_object_set_new(root, "backend", json_string(session->backend));
    PUT_FIELD(stats, frequency_hz);
    json_object_set_new(root, "sample_types", type_names(&stats->measures));
    PUT_FIELD(session, samples_taken);
    PUT_FIELD(session, samples_stored);
    put(root, "samples_lost", run_stats_lost(session));
    PUT_FIELD(session, samples_spilled);
    PUT_FIELD(session, times_lost);
    PUT_FIELD(session, times_over_limit);
    PUT_FIELD(session, stack_copies);
    PUT_FIELD(session, stack_copy_bytes);
    PUT_FIELD(session, tables_loaded);
    PUT_FIELD(session, tables_evicted);
    PUT_FIELD(session, whole_stacks);
    PUT_FIELD(session, unsampled);
    json_object_set_new(root, "whole_stack_share", json_real(run_stats_whole_share(session)));
    put_reasons(root, session);
    PUT_FIELD(session, runtime_frames);
    PUT_FIELD(session, runtime_frames_unnamed);
    PUT_FIELD(session, runtime_frames_guessed);
    PUT_FIELD(session, jit_frames_ambiguous);
    put(root, "heap_rate", (uint64_t)stats->measures.heap_rate);
    put(root, "heap_live_blocks", session->heap.live_blocks);
    put(root, "heap_max_blocks", session->heap.max_blocks);
    put(root, "heap_untracked_blocks", session->heap.untracked_blocks);
    put(root, "heap_untracked_bytes", session->heap.untracked_bytes);
    PUT_FIELD(session, heap_lost_bytes);
    put(root, "heap_peak_bytes", session->heap_peak.bytes);
    PUT_FIELD(session, go_heaps_missing);
    PUT_FIELD(session, process_events_lost);
    PUT_FIELD(session, throttle_events);
    PUT_FIELD(session, processes);
    PUT_FIELD(session, cpus);
    PUT_FIELD(session, sampling_ns);
    if (session->first_sample_ns)
        put(root, "first_sample_delay_ns", session->first_sample_ns - stats->start_ns);
    else
        json_object_set_new(root, "first_sample_delay_ns", json_null());
    PUT_FIELD(stats, cpu_ns);
    PUT_FIELD(stats, peak_rss_bytes);
    PUT_FIELD(session, bpf_map_bytes);
    PUT_FIELD(session, bpf_run_ns);
    PUT_FIELD(session, bpf_run_count);
#undef PUT_FIELD
    return root;
}

struct error *run_stats_write(const struct run_stats *stats, const char *path)
{
    json_t *root = to_json(stats);
    AUTO_FREE char *json = json_dumps(root, JSON_INDENT(2));

    json_decref(root);
    if (!json)
        return error_new("%s: out of memory", path);

    AUTO_FREE char *text = xasprintf("%s\n", json);

    return output_file_save(path, text, strlen(text));
}

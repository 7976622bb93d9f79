#include "agent/http/metrics.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/streams.h"

/* Writes one family at a time. Every name and label is a constant, so nothing needs escaping. */
struct page {
    struct bytes *out;
    const char *family;
};

static void append(struct page *page, char *owned_text)
{
    AUTO_FREE char *text = owned_text;

    VEC_APPEND(page->out, text, strlen(text));
}

static void begin(struct page *page, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    const char *type = suffix && !strcmp(suffix, "_total") ? "counter" : "gauge";

    page->family = name;
    append(page,
           xasprintf("# HELP cbpfprof_%s %s\n# TYPE cbpfprof_%s %s\n", name, help, name, type));
}

static void put(struct page *page, const char *labels, double value)
{
    append(page, xasprintf("cbpfprof_%s%s %.15g\n", page->family, labels, value));
}

static void single(struct page *page, const char *name, double value, const char *help)
{
    begin(page, name, help);
    put(page, "", value);
}

static double seconds(uint64_t ns)
{
    return (double)ns / NS_PER_SECOND;
}

static void write_sample_types(struct page *page, const struct measures *measures)
{
    begin(page, "sample_type_info", "1 for each sample type that the profiles have.");
    for (size_t i = 0; i < measures->len; i++) {
        if (stream_is_count_type(measures->items[i].type))
            continue;

        AUTO_FREE char *type = text_for_terminal(measures->items[i].type);

        for (char *at = type; (at = strpbrk(at, "\"\\"));)
            *at = '_';

        AUTO_FREE char *labels =
            xasprintf("{type=\"%s\",unit=\"%s\"}", type, measures->items[i].unit);

        put(page, labels, 1);
    }
}

static void write_samples(struct page *page, const struct session_stats *stats)
{
    single(page, "samples_taken_total", stats->samples_taken, "Samples that the kernel took.");
    single(page, "samples_stored_total", stats->samples_stored, "Samples that have a stack.");
    begin(page, "samples_lost_total", "Samples that stand under [lost].");
#define X(name, key, text) put(page, "{reason=\"" key "\"}", stats->lost[LOSS_##name]);
    LOSS_REASONS(X)
#undef X
    single(page, "stacks_whole_total", stats->whole_stacks,
           "Stacks that reached their thread's entry.");
    begin(page, "stacks_truncated_total", "Stacks that end in [truncated].");
#define X(name, key, text) put(page, "{reason=\"" key "\"}", stats->truncated[TRUNCATED_##name]);
    TRUNCATION_REASONS(X)
#undef X
    begin(page, "whole_stack_ratio", "The share of whole stacks since the start.");
    if (stats->samples_stored)
        put(page, "", (double)stats->whole_stacks / (double)stats->samples_stored);
    single(page, "samples_spilled_total", stats->samples_spilled,
           "Samples that took the ring buffer because the count map was full.");
    single(page, "stack_copies_total", stats->stack_copies, "Stack walks that userspace finished.");
    single(page, "stack_copy_bytes_total", stats->stack_copy_bytes, "Stack copied for them.");
    single(page, "unwind_tables_loaded_total", stats->tables_loaded,
           "Unwind tables put into the kernel.");
    single(page, "unwind_tables_evicted_total", stats->tables_evicted,
           "Unwind tables taken out of the kernel.");
    single(page, "runtime_frames_total", stats->runtime_frames,
           "Frames of language runtimes, in all samples.");
    single(page, "runtime_frames_unnamed_total", stats->runtime_frames_unnamed,
           "Those of them whose names could not be read.");
    single(page, "runtime_frames_guessed_total", stats->runtime_frames_guessed,
           "Frames of language runtimes whose names are marked as not certain.");
    single(page, "jit_frames_ambiguous_total", stats->jit_frames_ambiguous,
           "Frames of generated code whose address passed to other code at about that time.");
    single(page, "process_events_lost_total", stats->process_events_lost,
           "Lost records of mmap, exec, fork or exit.");
    single(page, "throttle_events_total", stats->throttle_events,
           "Times that the kernel held the sampling rate down.");
    single(page, "sampled_cpus", stats->cpus, "CPUs that are sampled.");
}

static void write_cost(struct page *page, const struct metrics *metrics)
{
    const struct footprint *footprint = &metrics->footprint;
    const struct session_stats *session = &metrics->agent.session;

    begin(page, "cpu_seconds_total", "Our own CPU time. BPF's needs kernel.bpf_stats_enabled.");
    put(page, "{part=\"agent\"}", seconds(footprint->own_cpu_ns));
    put(page, "{part=\"workers\"}", seconds(footprint->workers_cpu_ns));
    if (session->bpf_run_count)
        put(page, "{part=\"bpf\"}", seconds(session->bpf_run_ns));
    begin(page, "memory_bytes", "Our own resident memory, and that of our BPF maps.");
    put(page, "{part=\"agent\"}", footprint->own_resident_bytes);
    put(page, "{part=\"workers\"}", footprint->workers_resident_bytes);
    put(page, "{part=\"bpf\"}", session->bpf_map_bytes);
}

static void put_receiver(struct page *page, enum push_protocol protocol, const char *more_labels,
                         uint64_t value)
{
    AUTO_FREE char *labels =
        xasprintf("{receiver=\"%s\"%s}", push_protocol_name(protocol), more_labels);

    put(page, labels, value);
}

static void write_pushes(struct page *page, const struct agent_status *agent)
{
#define PUT_EACH(field, more_labels)                                                               \
    for (enum push_protocol protocol = 0; protocol < PUSH_PROTOCOL_COUNT; protocol++) {            \
        if (agent->has_push[protocol])                                                             \
            put_receiver(page, protocol, more_labels, agent->push[protocol].field);                \
    }
    begin(page, "push_queue_requests", "Requests that wait to be sent.");
    PUT_EACH(queued_requests, "")
    begin(page, "push_queue_bytes", "The size of the requests that wait.");
    PUT_EACH(queued_bytes, "")
    begin(page, "push_queue_samples", "Samples in the requests that wait.");
    PUT_EACH(queued_samples, "")
    begin(page, "push_sent_samples_total", "Samples that the receiver took.");
    PUT_EACH(sent_samples, "")
    begin(page, "push_sent_requests_total", "Requests that the receiver took.");
    PUT_EACH(sent_requests, "")
    begin(page, "push_retries_total", "Requests that had to be sent again.");
    PUT_EACH(retries, "")
    begin(page, "push_dropped_samples_total", "Samples whose delivery was given up.");
    PUT_EACH(dropped_samples_queue_full, ",reason=\"queue_full\"")
    PUT_EACH(dropped_samples_refused, ",reason=\"refused\"")
#undef PUT_EACH
}

static void write_streams(struct page *page, const uint64_t *samples)
{
    begin(page, "stream_samples_total", "Samples in the finished intervals, by stream.");
    for (enum stream_id id = 0; id < STREAM_COUNT; id++) {
        if (id == STREAM_HEAP)
            continue;

        AUTO_FREE char *labels = xasprintf("{stream=\"%s\"}", streams[id].name);

        put(page, labels, samples[id]);
    }
}

static void write_heap(struct page *page, const struct agent_status *agent)
{
    single(page, "heap_readings_total", agent->heap.readings, "Readings of the heaps.");
    begin(page, "heap_reading_time_seconds", "When the last reading was taken, in Unix time.");
    if (agent->heap.readings)
        put(page, "", seconds((uint64_t)agent->heap.unix_ns));
    begin(page, "heap_inuse_bytes", "What all processes held at the last reading.");
    if (agent->heap.readings)
        put(page, "", (double)agent->heap.inuse_bytes);
    single(page, "heap_lost_bytes", agent->session.heap_lost_bytes,
           "The part of that which stands under [lost].");
    single(page, "heap_blocks", agent->session.heap.live_blocks,
           "Sampled blocks of native processes that are in use.");
    single(page, "heap_blocks_limit", agent->session.heap.max_blocks,
           "The room for them; 0 until a process has the sampler.");
    single(page, "heap_untracked_blocks_total", agent->session.heap.untracked_blocks,
           "Sampled blocks that found no room, and never count as in use.");
    single(page, "heap_untracked_bytes_total", agent->session.heap.untracked_bytes,
           "The bytes that they stand for.");
    single(page, "go_heaps_missing_total", agent->session.go_heaps_missing,
           "Go processes whose heap is not sampled, or could not be read whole.");
    single(page, "heap_resets_total", agent->heap.resets,
           "Reloads that forgot the blocks of native processes.");
    single(page, "oom_kills_total", agent->oom.kills,
           "Processes that were killed for lack of memory.");
    single(page, "oom_profiles_written_total", agent->oom.files_written,
           "Their last heap profiles that were saved.");
    single(page, "oom_profiles_lost_total", agent->oom.files_lost,
           "Those that could not be saved.");
}

static void write_agent(struct page *page, const struct agent_status *agent)
{
    single(page, "intervals_total", agent->intervals, "Intervals that were finished.");
    if (agent->stream_samples)
        write_streams(page, agent->stream_samples);
    single(page, "naming_queue_profiles", agent->profiles_awaiting_names,
           "Closed profiles that wait for their names.");
    single(page, "reloads_total", agent->reloads, "Reloads of the settings.");
    single(page, "reload_failures_total", agent->reload_failures,
           "Reloads that left the old settings in force.");
    if (agent->has_heap)
        write_heap(page, agent);
    if (agent->has_store) {
        single(page, "store_bytes", agent->store.bytes, "The size of the store.");
        single(page, "store_intervals_written_total", agent->store.intervals_written,
               "Intervals that were stored.");
        single(page, "store_write_failures_total", agent->store.write_failures,
               "Intervals that could not be stored.");
        single(page, "store_dropped_samples_total", agent->store.dropped_samples,
               "Samples of the intervals that could not be stored.");
    }
    if (agent->has_pods) {
        single(page, "pod_containers", agent->pods.containers, "Containers whose pod is known.");
        single(page, "kubernetes_api_failures_total", agent->pods.api_failures,
               "Failed requests to the API server.");
    }
}

static void write_http(struct page *page, const struct metrics *metrics)
{
    single(page, "http_connections", metrics->http.connections, "Open connections.");
    single(page, "http_requests_total", metrics->http.requests, "Well-formed requests.");
    single(page, "http_denied_requests_total", metrics->http.denied,
           "Requests refused for their token or their Host.");
    single(page, "http_dropped_connections_total", metrics->http.dropped,
           "Connections closed for being too slow, large or many.");
    single(page, "http_profile_requests", metrics->profile_requests,
           "Requests for a profile that await their reply.");
    single(page, "http_query_jobs", metrics->query_jobs,
           "Query processes that run or wait for their turn.");
}

void metrics_write(const struct metrics *metrics, struct bytes *out)
{
    struct page page = {.out = out};

    begin(&page, "build_info", "Always 1.");
    put(&page, "{version=\"" CBPFPROF_VERSION "\"}", 1);
    single(&page, "start_time_seconds", seconds(metrics->start_unix_ns),
           "When the agent started, in Unix time.");
    write_sample_types(&page, &metrics->agent.measures);
    write_samples(&page, &metrics->agent.session);
    write_cost(&page, metrics);
    write_agent(&page, &metrics->agent);
    write_pushes(&page, &metrics->agent);
    write_http(&page, metrics);
}

/* A way to cause samples, other than the clock. A capture has at most one beside the heap. Adding
 * one is a BPF program in bpf/sampler/, a table of these operations, and a row in source.c. */
#pragma once

#include "capture/bpf/sampler.h"
#include "capture/capture.h"
#include "capture/measures.h"
#include "capture/perf/cpu_events.h"

struct bpf_capture;

/* What a source may use. It all outlives the source. */
struct source_setup {
    struct event_base *loop;
    const struct capture_config *config;
    const struct notice_sink *notices;
    struct sampler *sampler;
    struct cpu_events *cpus;
    struct bpf_capture *capture;
    struct helpers *helpers;
};

/* Those after `open` may be NULL. */
struct source_ops {
    bool (*is_wanted)(const struct capture_config *config);
    void (*describe)(const struct capture_config *config, struct measures *out);

    /* Before the sampler is loaded: turns its programs on, and sizes its maps. */
    struct error *(*configure)(struct sampler *sampler, const struct capture_config *config);

    /* Sampling starts off. After a failure, `close` runs if `*state` was set. */
    struct error *(*open)(const struct source_setup *setup, void **state);

    void (*set_sampling)(void *state, bool is_sampling);
    void (*follow)(void *state, uint32_t pid);
    void (*note_event)(void *state, const struct process_event *event);

    /* A process has been given to its runtime's walker. It may run within a handler. */
    void (*note_runtime)(void *state);

    /* Returns once every run of its programs that had begun has ended. Only programs that can be
     * interrupted need it. */
    void (*barrier)(void *state);

    /* Runs before each drain; `ends_profile` before the last one of a profile. */
    void (*before_drain)(void *state, bool ends_profile);

    /* Runs in a drain that starts an epoch, before the chains of the last one are dropped. */
    void (*before_chains_go)(void *state);

    /* Sees each record of the ring first. Returns whether it has dealt with it. */
    bool (*take_record)(void *state, const void *record);

    /* May change a sample whose chains have been found. `head` is the sample's. */
    void (*amend)(void *state, struct captured_sample *sample, struct sample *head);

    /* A filter that BPF leaves to us has refused the sample. */
    void (*note_refusal)(void *state, const struct sample *head);

    /* As in struct backend_ops. `read_stats` fills in the source's own fields. */
    void (*read_heap)(void *state, struct heap_reading *out);
    void (*keep_heap)(void *state, uint32_t pid);
    void (*read_stats)(const void *state, struct capture_stats *out);

    void (*close)(void *state);
};

/* The rest of a capture, for a source that makes samples of its own. */

/* Handles every record that programs which cannot be interrupted had begun to send. */
void bpf_capture_settle(struct bpf_capture *capture);

/* Hands over the process events so far. */
void bpf_capture_sync(struct bpf_capture *capture);

/* False where the targets are PIDs, and this is none of them. */
bool bpf_capture_may_sample(const struct bpf_capture *capture, uint32_t pid);

/* Has a process's mappings read now, ahead of its first sample. */
void bpf_capture_prepare(struct bpf_capture *capture, uint32_t pid);

/* The processes of `--pid` or of the command, with their children. Some may have ended. */
bool bpf_capture_is_target(const struct bpf_capture *capture, uint32_t pid);
void bpf_capture_list_targets(const struct bpf_capture *capture, struct id_list *out);

/* Fills in the chains and the cgroup's names. Returns whether the stacks' chains were there. */
bool bpf_capture_look_up(struct bpf_capture *capture, struct captured_sample *sample,
                         struct sample *head);

void bpf_capture_note_cgroup(struct bpf_capture *capture, uint64_t hash, struct span names);

/* Whether the sample passes the filters that BPF leaves to us. */
bool bpf_capture_accepts(struct bpf_capture *capture, const struct captured_sample *sample);

/* Hands a sample to the handler as it is. */
void bpf_capture_pass(struct bpf_capture *capture, const struct captured_sample *sample);

/* Likewise if it is accepted, and counts it as taken. */
void bpf_capture_add_sample(struct bpf_capture *capture, const struct captured_sample *sample);

/* Has a loaded twin's samples drained, and walkers loaded for it. It is borrowed until the source
 * closes. */
void bpf_capture_add_twin(struct bpf_capture *capture, const struct sampler *twin);

extern const struct source_ops event_source;
extern const struct source_ops heap_source;
extern const struct source_ops off_cpu_source;
extern const struct source_ops probe_source;

#define MAX_SOURCES 8

struct source_list {
    const struct source_ops *items[MAX_SOURCES];
    size_t len;
};

/* Empty where the clock alone takes samples. */
struct source_list sources_for(const struct capture_config *config);

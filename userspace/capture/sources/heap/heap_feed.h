/* A feed tells the heap source of allocations and frees. Adding one is BPF programs that call
 * bpf/sampler/heap.h, a table of these operations, and a row in heap_source.c. */
#pragma once

#include "capture/bpf/source.h"

struct heap_source;

/* Those after `open` may be NULL. */
struct heap_feed_ops {
    bool (*is_wanted)(const struct capture_config *config);

    /* Before the heap's sampler is loaded: turns the feed's programs on, and sizes its maps. In an
     * agent that comes after `open`, within heap_source_sampler. */
    struct error *(*configure)(struct sampler *sampler, const struct capture_config *config);

    /* `setup` and `heap` outlive the feed. After a failure, `close` runs if `*state` was set. */
    struct error *(*open)(const struct source_setup *setup, struct heap_source *heap, void **state);

    /* Sampling starts off. A pause stops only the counting of allocations, and BPF sees to that. A
     * feed that has begun stays attached until it is closed, so that no free is missed. */
    void (*set_sampling)(void *state, bool is_sampling);

    /* As in struct source_ops. */
    void (*follow)(void *state, uint32_t pid);
    void (*note_event)(void *state, const struct process_event *event);
    bool (*take_record)(void *state, const void *record);
    void (*before_drain)(void *state, bool ends_profile);
    void (*close)(void *state);
};

/* The sampler that has the feeds' programs and maps. In an agent that is not `setup->sampler`, and
 * the first call loads it: ask only when there is a process to attach to. */
MUST_USE struct error *heap_source_sampler(struct heap_source *heap, struct sampler **out);

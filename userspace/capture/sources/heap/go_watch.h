/* Lists the targets that look like Go, and hands over the copy of one that ends. bpf/sampler/
 * go_heap.h has the other half. */
#pragma once

#include "abi/go_heap.h"
#include "base/bytes.h"
#include "base/error.h"

#define GO_MAX_PROCESSES 4096

struct capture_config;
struct go_watch;
struct sampler;
struct source_setup;

/* Every process event up to a process's time comes before it. */
struct go_listener {
    /* With `has_ended`, the records of its copy follow. */
    void (*on_process)(void *context, const struct go_process *process, bool has_ended);

    /* `bytes` begins with `record`. */
    void (*on_record)(void *context, const struct go_record *record, struct span bytes);

    void *context;
};

/* Whether the processes of this target count with what they held when they exited. */
bool go_watch_copies_every_end(const struct capture_config *config);

/* Before the sampler is loaded. */
void go_watch_configure(struct sampler *sampler, const struct capture_config *config,
                        bool is_wanted);

/* After a failure, `*out` still has to be freed. */
MUST_USE struct error *go_watch_open(const struct source_setup *setup, struct go_watch **out);
void go_watch_free(struct go_watch *watch);

/* Comes before the loop next runs. */
void go_watch_listen(struct go_watch *watch, const struct go_listener *listener);

MUST_USE struct error *go_watch_list(struct go_watch *watch);

/* Hands over the process events so far. */
void go_watch_sync(struct go_watch *watch);

/* Hands over the copies so far. Returns how many had no room or time since the last call. */
uint64_t go_watch_drain(struct go_watch *watch);

/* Spares the copy of this image its search. NULL forgets the image. */
void go_watch_set_place(struct go_watch *watch, uint64_t image, const struct go_place *place);

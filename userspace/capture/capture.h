/* Gets samples and process events from a backend, each exactly once.
 *
 * Before a handler hears of a sample or a process, it has had every event up to that time. */
#pragma once

#include "capture/backend.h"

struct capture;

struct measures capture_measures(const struct capture_config *config);

/* Sampling starts off. With no `backend`, it chooses one that samples this machine. */
MUST_USE struct error *capture_open(const struct backend_ops *backend,
                                    const struct backend_setup *setup, struct capture **out);
void capture_free(struct capture *capture);

void capture_follow(struct capture *capture, uint32_t pid);
void capture_set_sampling(struct capture *capture, bool is_sampling);

/* Loads a runtime's walker: at once while sampling is off, and otherwise in the background. */
void capture_expect_runtime(struct capture *capture, enum runtime_id runtime);

/* Has the process's samples taken by its runtime's walker, once that is loaded. */
MUST_USE struct error *capture_set_runtime(struct capture *capture,
                                           const struct runtime_process *process);
void capture_forget_runtime(struct capture *capture, uint32_t pid);

/* Hands over every sample that was taken before the call. Returns a time before all samples that
 * are still to come. */
uint64_t capture_drain(struct capture *capture, bool ends_profile);

/* What is held now. The samples of its sites come no later than the next drain. `out` is empty. */
void capture_read_heap(struct capture *capture, struct heap_reading *out);

/* The next reading has what this process held when it ended. */
void capture_keep_heap(struct capture *capture, uint32_t pid);

const struct backend_traits *capture_traits(const struct capture *capture);

/* Every event up to this time has been handed over. */
uint64_t capture_synced_ns(const struct capture *capture);

struct capture_stats capture_read_stats(const struct capture *capture);

/* Finds the language runtimes in processes, has the kernel walk them, and names their frames.
 *
 * A frame is named as soon as it is first sampled, since its object may soon be freed or moved and
 * its process may end. The answer waits for the samples. */
#pragma once

#include "base/id_list.h"
#include "base/notice.h"
#include "capture/capture.h"
#include "process/process_table.h"
#include "runtime/name_cache.h"

struct event_base;
struct replay_progress;
struct replay_runtime;
struct runtime_frames;
struct runtime_instance; /* a language runtime in one process */
struct source_maps;

struct runtime_frames_config {
    struct capture *capture;
    struct process_table *processes;
    const struct notice_sink *notices;
    uint32_t ignored; /* a bit for each runtime_id */

    /* Runs from the loop, whenever runtime_frames_is_imminent may have ceased to hold. */
    void (*on_inspected)(void *context);
    void *context;
};

struct runtime_frames *runtime_frames_new(struct event_base *loop,
                                          const struct runtime_frames_config *config);
void runtime_frames_free(struct runtime_frames *frames);

/* Loads the walker that a command is likely to need, before it starts. */
void runtime_frames_expect(struct runtime_frames *frames, char *const *argv);

/* Has the kernel walk the runtimes of these processes from their first sample on. For the busiest
 * it waits until their files are inspected and the walkers are loaded; see runtime/census.h. */
void runtime_frames_prepare(struct runtime_frames *frames, const struct id_list *pids,
                            uint64_t patience_ns);

/* The process has been sampled, or has mapped more code. */
void runtime_frames_note_process(struct runtime_frames *frames, const struct process *process);

/* A sample's native user frames, which may show that the process runs another of its runtimes. */
void runtime_frames_note_stack(struct runtime_frames *frames, const struct process *process,
                               const struct sample *head, struct chain callers);

/* After the process table has had the event. */
void runtime_frames_note_event(struct runtime_frames *frames, const struct process_event *event);

void runtime_frames_note_frame(struct runtime_frames *frames, uint32_t pid, uint64_t image,
                               const struct runtime_frame *frame);

/* Whether the process had its runtime at `time_ns`. `out` is valid until the next call. */
bool runtime_frames_replay(struct runtime_frames *frames, const struct process *process,
                           uint64_t time_ns, struct replay_runtime *out);

/* Whether the process has a file with a runtime's usual name that is being inspected right now. */
bool runtime_frames_is_imminent(const struct runtime_frames *frames, const struct process *process);

/* After runtime_frames_replay, for a copy that no walker has seen: starts `progress` from what the
 * walker noted before the sample, where its runtime allows that. */
void runtime_frames_begin_early(struct runtime_frames *frames, const struct sample *head,
                                const struct stack_copy *copy, const struct replay_runtime *runtime,
                                struct replay_progress *progress);

/* The sample's process as one that has a runtime, or NULL. Valid until the next sweep. */
struct runtime_instance *runtime_frames_instance(const struct runtime_frames *frames,
                                                 const struct sample *head);

enum frame_runtime runtime_frames_kind(const struct runtime_instance *instance);

/* Returns whether the depths come from the runtime's `place`, and not from the native walk. */
bool runtime_frames_place(struct runtime_instance *instance, struct runtime_stack *stack);

/* NULL where the frame has no name. Valid until the next call. */
const struct frame_name *runtime_frames_name(struct runtime_frames *frames,
                                             struct runtime_instance *instance,
                                             const struct runtime_frame *frame);

/* It has seen every name. */
struct source_maps *runtime_frames_source_maps(const struct runtime_frames *frames);

/* Lets go of processes that had ended by `time_ns`, up to which all samples are in. */
void runtime_frames_sweep(struct runtime_frames *frames, uint64_t time_ns);

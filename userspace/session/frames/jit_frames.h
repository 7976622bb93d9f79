/* Gives frames in generated code their locations and names.
 *
 * A runtime may describe its code long after that has run. So a frame gets the best name known at
 * once, and is looked up again until its file has moved past its samples' times, its process has
 * ended or its profile is closed.
 *
 * A runtime may also give an address to other code. So the sampler keeps apart the times of a
 * process that has such a file, and a file without times is watched. A frame whose samples may lie
 * on either side of a change is marked. */
#pragma once

#include "base/notice.h"
#include "process/process_table.h"
#include "session/frames/builder.h"
#include "session/stats.h"

struct capture;
struct event_base;
struct jit_frames;

/* All are borrowed. */
struct jit_frames_config {
    struct capture *capture;
    struct process_table *processes;
    const struct notice_sink *notices;
    struct session_stats *stats;
};

struct jit_frames *jit_frames_new(struct event_base *loop, const struct jit_frames_config *config);
void jit_frames_free(struct jit_frames *frames);

/* These two get hold of a process's files while it lives, if it has generated code. The process
 * table has applied the event. */
void jit_frames_note_process(struct jit_frames *frames, const struct process *process);
void jit_frames_note_event(struct jit_frames *frames, const struct process_event *event);

/* The location of an address in a mapping that has no file. */
uint32_t jit_frames_add(struct jit_frames *frames, struct builder *builder,
                        const struct process *process, const struct mapping *mapping,
                        uint64_t address, const struct sample *head);

/* Reads on, and lets go of processes that had ended by `time_ns`, up to which all samples are in.
 */
void jit_frames_sweep(struct jit_frames *frames, uint64_t time_ns);

/* Call it once a builder is finishing, which waits for the last look at its frames. */
void jit_frames_note_finish(struct jit_frames *frames);

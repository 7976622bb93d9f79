/* Keeps frames in modules and BPF programs from taking the names of what is loaded in their place.
 *
 * Kernel frames are named when their profile closes, by what is loaded then. The kernel reports BPF
 * programs as they come and go, with their names. It does not report modules, so their list is
 * compared at each drain. Frames from before a change get their names at once. */
#pragma once

#include "process/process_table.h"
#include "session/frames/builder.h"

struct kernel_code;

struct kernel_code *kernel_code_new(struct process_table *processes);
void kernel_code_free(struct kernel_code *code);

/* Call it before the process table applies the event. `builder` is the open profile's. */
void kernel_code_note_event(struct kernel_code *code, struct builder *builder,
                            const struct process_event *event);

/* Call it before each drain. */
void kernel_code_review_modules(struct kernel_code *code, struct builder *builder);

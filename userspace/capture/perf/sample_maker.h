/* Turns a perf sample into the form that the pipeline takes.
 *
 * Registers and a stack become a copy for our unwinder. Without those, the user frames are the
 * kernel's walk by frame pointers, which session/walk/frame_check.c then checks. */
#pragma once

#include "capture/captured_sample.h"
#include "capture/perf/task_table.h"

/* The memory behind one sample at a time. */
struct sample_maker;

/* A kernel stack of `kernel_max_frames` is taken to be cut. */
struct sample_maker *sample_maker_new(uint32_t kernel_max_frames);
void sample_maker_free(struct sample_maker *maker);

/* Fills `out`, which is valid until the next call, and returns its head for the caller to amend.
 * That has a count of 1, the period as its weight, SOURCE_CLOCK, and no cgroup. */
struct sample *sample_maker_make(struct sample_maker *maker, struct task_table *tasks,
                                 const struct sample_record *record, struct captured_sample *out);

/* Turns a captured sample's addresses into frames of a profile, and keeps the count of how
 * each sample fared. */
#pragma once

#include "capture/capture.h"
#include "process/process_table.h"
#include "session/frames/builder.h"
#include "session/frames/jit_frames.h"
#include "session/frames/runtime_frames.h"
#include "session/stats.h"

struct resolver {
    struct process_table *processes;
    struct jit_frames *jit;
    struct runtime_frames *runtimes;
    struct session_stats stats; /* the stored, whole, truncated and lost counts */
    uint64_t first_sample_ns;   /* by the kernel's clock, or 0 */
    bool has_timeline;
};

/* The kernel chose the rules of the first `kernel_walked` user frames; SIZE_MAX stands for all. */
void resolver_add(struct resolver *resolver, struct builder *builder,
                  const struct captured_sample *sample, size_t kernel_walked);

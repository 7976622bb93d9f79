/* Finds the language runtimes in processes, has the kernel walk them, and names their frames. */
#pragma once

#include "process/process_table.h"

struct replay_runtime;
struct runtime_frames;

/* Whether the process has a runtime. `out` is valid until the next call. */
bool runtime_frames_replay(struct runtime_frames *frames, const struct process *process,
                           struct replay_runtime *out);

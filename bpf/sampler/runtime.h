/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the sampler does about a language runtime: nothing, unless it is built with a walker. */
#pragma once

#include "sampler/task.h"
#include "sampler/walk_home.h"

#ifdef WALKER_HEADER

#include "sampler/runtime_chain.h"
#include "sampler/runtime_walk.h"

/* Shows the current frame to the walker, and answers as walker_step does. */
int runtime_step(void);

#else

#define runtime_find(pid) false
#define runtime_begin(home, sample, seed, unmap_count) (void)0
#define runtime_is_walking(home) false
#define runtime_step() WALKER_STEP_NATIVE
#define runtime_watch_frame(home) (void)0
#define runtime_note_chain(home, sample) (void)0
#define runtime_stack_end(home, end) (end)
#define runtime_save(home, progress) ((progress)->has_begun = false)
#define runtime_find_last_frame() false
#define runtime_walks_on(home) false
#define runtime_send_chain(sample, phase) true

#endif

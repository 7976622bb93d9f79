/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The sampler again, with the walker in WALKER_HEADER. It shares the sampler's maps and variables,
 * and its programs run only by a tail call from those of the same name. */
#include "sampler/clock.h"
#include "sampler/events.h"
#include "sampler/heap.h"
#include "sampler/heap_hooks.h"
#include "sampler/heap_probes.h"
#include "sampler/off_cpu.h"
#include "sampler/probe.h"

char walker_license[] SEC("license") = "Dual BSD/GPL";

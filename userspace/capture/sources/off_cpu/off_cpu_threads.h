/* Finds the threads that were there before sampling began, and takes the stacks of those that wait.
 * No thread is stopped for it. */
#pragma once

#include "capture/sources/off_cpu/off_cpu_ledger.h"

struct bpf_link;

/* `iterator` is the link of find_threads. */
MUST_USE struct error *off_cpu_find_threads(struct bpf_link *iterator, struct helpers *helpers,
                                            struct ledger *ledger);

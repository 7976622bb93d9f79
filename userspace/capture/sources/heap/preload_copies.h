/* Finds the copies of the heap sampler that the target's processes map, and keeps probes on each
 * while it is in use. Helpers open, check and probe a copy, and remove its probes, since each of
 * those can block.
 */
#pragma once

#include "capture/bpf/source.h"

struct preload_copies;

/* Gives the BPF program for the hooks. It is first called when there is a copy to probe. */
typedef struct error *preload_program_function(void *context, int *program_fd, bool *uses_links);

/* Begins to look through the processes that run now. */
struct preload_copies *preload_copies_new(const struct source_setup *setup,
                                          preload_program_function *get_program, void *context);
void preload_copies_free(struct preload_copies *copies);

void preload_copies_note_event(struct preload_copies *copies, const struct process_event *event);

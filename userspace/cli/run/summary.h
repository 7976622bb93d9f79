/* What `record` tells the user before, during and after a run. */
#pragma once

#include "cli/run/record_options.h"
#include "session/stats.h"

void summary_announce(struct record_options *options);

void summary_progress(struct record_options *options, const struct session_stats *stats,
                      uint64_t elapsed_ns, bool is_paused);

/* Warns of losses on any stderr; a terminal gets the rest too. `last` is the last profile. */
void summary_print(struct record_options *options, const struct session_stats *stats,
                   const struct profile *last);

void summary_warn_of_losses(struct console *console, const struct capture_config *config,
                            const struct session_stats *stats);

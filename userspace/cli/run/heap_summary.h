/* What the summary after a run says of a heap profile. */
#pragma once

#include "capture/config.h"
#include "cli/console.h"
#include "profile/profile.h"
#include "session/stats.h"

void heap_summary_warn(struct console *console, const struct session_stats *stats);

/* Who holds the memory, by the sample type at `shown`. */
void heap_summary_print(struct console *console, const struct session_stats *stats,
                        const struct profile *profile, size_t shown, bool is_last_period);

/* What the runtimes' own heaps hide. `command` is NULL unless it alone was profiled. */
void heap_summary_tell_hidden(struct console *console, const struct session_stats *stats,
                              char *const *command);

/* Points to --heap after a run that looks like a search for a leak, and cannot find one. */
void heap_summary_suggest(struct console *console, const struct capture_config *config);

/* The service: samples for ever, and hands each interval to the store and the receivers. */
#pragma once

#include "agent/log.h"
#include "agent/settings.h"

struct event_base;
struct agent;

/* Starts to sample, and drops the process's privileges. It holds `settings`. `log` must outlive the
 * agent. */
MUST_USE struct error *agent_start(struct event_base *loop, struct agent_settings *settings,
                                   struct log *log, struct agent **out);
void agent_free(struct agent *agent);

/* Refuses the changes that need a restart. Events and probes need not have been looked up. */
MUST_USE struct error *agent_check_reload(const struct agent *agent,
                                          const struct agent_settings *settings);

/* Takes all of `settings`, which have passed that check, or none. */
MUST_USE struct error *agent_reload(struct agent *agent, struct agent_settings *settings);

/* Logs and counts a reload that failed, here or earlier. Frees `error`. */
void agent_note_failed_reload(struct agent *agent, struct error *error);

/* Closes the open interval, and breaks the loop once that is stored and pushed, or time is up. */
void agent_stop(struct agent *agent);

/* After the loop has ended: logs what did not get out. Fails if an interval was never finished. */
MUST_USE struct error *agent_finish(struct agent *agent);

/* Turns the names of events into what this host can sample. */
#pragma once

#include "base/notice.h"
#include "capture/config.h"

/* Fills the items of `config->event` from its lists; they must be freed in either case. A
 * tracepoint is sampled at every hit, unless it has a period or the user chose the frequency. */
MUST_USE struct error *sampled_events_resolve(struct capture_config *config, bool has_frequency,
                                              const struct notice_sink *notices);

void sampled_events_free(struct event_config *events);

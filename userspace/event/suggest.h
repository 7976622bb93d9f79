/* Names what a mistyped event, PMU or term may have meant. */
#pragma once

#include "event/sysfs.h"

/* "unknown <what> '<word>'", with the nearest of `names`, or else with `otherwise`. */
MUST_USE struct error *event_unknown(const char *what, const char *word,
                                     const struct name_list *names, const char *otherwise);

/* As event_unknown, among all of the host's names and perf's. */
MUST_USE struct error *event_unknown_name(const char *sysfs, const char *word);

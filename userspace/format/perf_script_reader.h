/* Reads `perf script` text, with each sample's labels, period and time.
 *
 * One event gives samples/count and the sum of its periods. Several give one type each and the
 * label `event`, so that they are never added up. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

#define PERF_SCRIPT_MAX_EVENTS 32

bool perf_script_recognizes(struct span content);

/* `profile` is new. An error gives the line. */
MUST_USE struct error *perf_script_read(struct span content, struct profile *profile);

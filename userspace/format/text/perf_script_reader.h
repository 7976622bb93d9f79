/* Reads `perf script` text, with each sample's labels, period and time.
 *
 * One event gives samples/count and the sum of its periods. Several give one type each and the
 * label `event`, so that they are never added up. Dozens of events, as `syscalls:*` gives, share
 * samples/count and are told apart by the label. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

bool perf_script_recognizes(struct span content);

/* `profile` is new. An error gives the line. */
MUST_USE struct error *perf_script_read(struct span content, struct profile *profile);

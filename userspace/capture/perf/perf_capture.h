/* What capture.c asks of the perf backend, beside its table of operations. */
#pragma once

#include "capture/config.h"

/* Names what `config` asks for that only BPF can record, or gives NULL. The caller frees. */
char *perf_backend_lacks(const struct capture_config *config);

/* Says in one line what an open backend cannot see. */
void perf_backend_tell_limits(const void *state);

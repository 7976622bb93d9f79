/* Decides which pieces of code a function's name stands for, so that each call counts once. */
#pragma once

#include "capture/sources/probe/probe_config.h"
#include "symbolize/code/probe_functions.h"

/* Sets the offsets and the ABI, or else the kernel's symbol, which the caller frees. */
MUST_USE struct error *probe_choose(const struct function_source *source, const char *word,
                                    struct probe_config *probe);

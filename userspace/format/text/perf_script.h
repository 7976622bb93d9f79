/* Writes perf script text, for Firefox Profiler and FlameScope. */
#pragma once

#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

/* The last line, where the profile had no timeline. */
#define PERF_SCRIPT_MADE_UP_TIMES "# The profile had no timeline: these times are made up.\n"

/* The sample type that holds the periods, where the events have no names or are too many for a type
 * each. */
#define PERF_SCRIPT_PERIODS "period"

MUST_USE struct error *perf_script_write(const struct profile *profile,
                                         const struct format_options *options,
                                         struct output_file *file);

/* Writes perf script text, for Firefox Profiler and FlameScope. */
#pragma once

#include "format/options.h"
#include "format/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *perf_script_write(const struct profile *profile,
                                         const struct format_options *options,
                                         struct output_file *file);

/* Writes gzipped pprof, within the stricter rules of Parca and Pyroscope. */
#pragma once

#include "format/options.h"
#include "format/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *pprof_write(const struct profile *profile,
                                   const struct format_options *options, struct output_file *file);

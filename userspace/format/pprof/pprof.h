/* Writes gzipped pprof, within the stricter rules of Parca and Pyroscope. */
#pragma once

#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

/* A field of Sample that is our own, and that other readers skip: packed pairs of a moment's time
 * (nanoseconds since the one before it, or since the profile's start; it may wrap) and its CPU. */
#define PPROF_SAMPLE_MOMENTS 2047

/* With a base in `options`, it writes what profile_subtract gives. */
MUST_USE struct error *pprof_write(const struct profile *profile,
                                   const struct format_options *options, struct output_file *file);

/* Writes the viewer, as one page that works offline. */
#pragma once

#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *html_write(const struct profile *profile,
                                  const struct format_options *options, struct output_file *file);

/* Writes an ExportProfilesServiceRequest of OTLP 1.10 and 1.11, which is also a ProfilesData. */
#pragma once

#include "format/options.h"
#include "format/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *otlp_write(const struct profile *profile,
                                  const struct format_options *options, struct output_file *file);

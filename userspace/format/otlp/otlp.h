/* Writes an ExportProfilesServiceRequest of OTLP 1.10 and 1.11, which is also a ProfilesData. */
#pragma once

#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *otlp_write(const struct profile *profile,
                                  const struct format_options *options, struct output_file *file);

/* Whether the label goes on the resource, in a profile that has no `pid`. */
bool otlp_is_resource_label(const char *key);

/* OTLP has a profile for each sample type that is written. These are the parts. */
size_t otlp_part_count(const struct profile *profile);
void otlp_write_part(const struct profile *profile, const struct format_options *options,
                     size_t part, struct output_file *file);

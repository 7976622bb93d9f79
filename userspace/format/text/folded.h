/* Writes folded stacks: "process;root;leaf count", equal lines merged, in byte order.
 * With a base, a line ends in two counts: the base's, then the profile's. */
#pragma once

#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

MUST_USE struct error *folded_write(const struct profile *profile,
                                    const struct format_options *options, struct output_file *file);

/* Prints the table of `report`. */
#pragma once

#include "cli/flags/report_flags.h"
#include "cli/report_print.h"

/* As JSON, it is members of an object that the caller opens and closes. */
void report_print_table(const struct profile *profile, size_t value, const char *unit,
                        const struct table_options *options);

/* Prints a label's histogram, as bars or as a member of the JSON report. */
#pragma once

#include "report/histogram.h"

void report_print_histogram(const struct profile *profile, const struct histogram *histogram,
                            bool is_json);

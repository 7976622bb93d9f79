/* Prints a label's histogram, as bars or as a member of the JSON report. */
#pragma once

#include "report/histogram.h"

void report_print_histograms(const struct profile *profile, const struct histograms *histograms,
                             bool is_json);

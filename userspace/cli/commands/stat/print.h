/* A result of `stat` as a table, or as one line of JSON. Both append to `out`. */
#pragma once

#include "base/bytes.h"
#include "cli/commands/stat/result.h"

void stat_print_table(const struct stat_result *result, const char *target, struct bytes *out);
void stat_print_json(const struct stat_result *result, const char *target, struct bytes *out);

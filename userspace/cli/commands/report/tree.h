/* Prints the trees of `report`. */
#pragma once

#include "cli/flags/report_flags.h"
#include "report/call_tree.h"

/* As JSON, it is members of an object that the caller opens and closes. */
void report_print_tree(const struct profile *profile, const struct call_tree_request *request,
                       const char *unit, const struct table_options *options);

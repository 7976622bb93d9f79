/* A range of a store as one profile. What is damaged is told in the profile's comments. A range
 * that has no reading of the level that is asked for fails with ENODATA. */
#pragma once

#include <jansson.h>

#include "store/store.h"

MUST_USE struct error *history_read(const char *folder, const struct store_query *query,
                                    struct profile **out);

/* For a browser: with no addresses, and with about `max_rows` samples at most. Past that, process
 * and thread IDs go first, and then the callers of the lightest stacks; a comment says so. Totals,
 * self values and other labels stay exact. */
MUST_USE struct error *history_read_condensed(const char *folder, const struct store_query *query,
                                              size_t max_rows, struct profile **out);

/* Gives the caller the modes and streams of the range, each as a list of its sample types. */
MUST_USE struct error *history_read_modes(const char *folder, const struct store_query *query,
                                          json_t **out);

/* In a job: frees the error of a query, and returns the verdict. */
int history_refuse(struct error *error);

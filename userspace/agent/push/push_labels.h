/* The labels that a sample has at a receiver. */
#pragma once

#include "agent/push/push.h"

/* Fills `out` with the set's text labels and a service name. Numbers such as `pid` are left out,
 * since each value would start a series. */
void push_labels_choose(const struct profile *profile, uint32_t labels, enum push_protocol protocol,
                        struct pairs *out);

/* The same text for the samples that a receiver judges as one series. The caller frees. */
char *push_labels_series(const struct pairs *labels, enum push_protocol protocol);

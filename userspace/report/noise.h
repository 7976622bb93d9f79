/* Whether two counts of samples differ by more than chance. docs/diff.md states the method. */
#pragma once

#include "profile/profile.h"

/* The chance that a comparison of two like profiles shows any change at all. */
#define NOISE_LEVEL 0.01

/* With fewer samples in both profiles together, a row is not tested. */
#define NOISE_MIN_SAMPLES 5

/* How much of the value one sample stands for; 0 where the profile does not tell. */
double noise_sample_weight(const struct profile *profile, size_t value);

/* The two-sided p-value that `a` of `a_sum` and `b` of `b_sum` are one share: Fisher's test. */
double noise_test_shares(double a, double a_sum, double b, double b_sum);

/* The same that two Poisson counts have means in the ratio 1 : `b_odds`: the binomial test. */
double noise_test_counts(double a, double b, double b_odds);

/* Exact tests of whether two counts differ by more than chance. viewer/assets/noise.js has the same
 * for the page. */
#pragma once

/* The two-sided p-value that `a` of `a_sum` and `b` of `b_sum` are one share: Fisher's test. */
double count_test_shares(double a, double a_sum, double b, double b_sum);

/* The same that two Poisson counts have means in the ratio 1 : `b_odds`: the binomial test. */
double count_test_rates(double a, double b, double b_odds);

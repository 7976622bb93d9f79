#include "report/count_tests.h"

#include <math.h>

/* Above this the normal curve is as good as the exact sum, which is then too long. */
#define EXACT_MAX_VARIANCE 1e4
#define EXACT_MAX_STEPS 2000
#define NEGLIGIBLE 1e-40

/* How many of `both` samples fall to B. */
struct draw {
    double both;
    double a_sum, b_sum; /* without replacement from these; or both 0 */
    double b_odds;       /* with replacement */
};

/* P(k + 1) / P(k), as a fraction so that the ends of the range give 0 in either direction. */
static void step_ratio(const struct draw *draw, double k, double *above, double *below)
{
    *above = (draw->both - k) * (draw->b_sum ? draw->b_sum - k : draw->b_odds);
    *below = (k + 1) * (draw->b_sum ? draw->a_sum - draw->both + k + 1 : 1);
}

/* Terms are summed outwards from the mean, so no factorial is needed. */
static double exact_tail(const struct draw *draw, double mean, double b)
{
    double start = round(mean);
    double all = 1, at_least = start >= b, at_most = start <= b;

    for (int direction = -1; direction <= 1; direction += 2) {
        double term = 1;

        for (int step = 1; step < EXACT_MAX_STEPS && term > NEGLIGIBLE; step++) {
            double k = start + direction * step, above, below;

            step_ratio(draw, direction > 0 ? k - 1 : k, &above, &below);
            if (above <= 0 || below <= 0)
                break;
            term *= direction > 0 ? above / below : below / above;
            all += term;
            at_least += k >= b ? term : 0;
            at_most += k <= b ? term : 0;
        }
    }
    return fmin(at_least, at_most) / all;
}

static double test(const struct draw *draw, double b, double mean, double variance)
{
    if (variance > EXACT_MAX_VARIANCE)
        return erfc(fmax(0, fabs(b - mean) - 0.5) / sqrt(2 * variance));
    return variance > 0 ? fmin(1, 2 * exact_tail(draw, mean, b)) : 1;
}

double count_test_shares(double a, double a_sum, double b, double b_sum)
{
    struct draw draw = {round(a) + round(b), round(a_sum), round(b_sum), 0};
    double all = draw.a_sum + draw.b_sum;

    if (!draw.a_sum || !draw.b_sum)
        return 1;

    double mean = draw.both * draw.b_sum / all;

    return test(&draw, round(b), mean, mean * draw.a_sum / all * (all - draw.both) / (all - 1));
}

double count_test_rates(double a, double b, double b_odds)
{
    struct draw draw = {.both = round(a) + round(b), .b_odds = b_odds};
    double mean = draw.both * b_odds / (1 + b_odds);

    return test(&draw, round(b), mean, mean / (1 + b_odds));
}

#include "capture/perf/tick_plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"

/* Each round costs an interrupt for each timer. In a longer one, a timer that happens to be in
 * step with some work gives it more samples before it is drawn again. Those should not stand out
 * of a profile's noise, so rounds grow as the square root of the ticks so far, up to those of a
 * short profile. */
#define MIN_MEAN_ROUND_TICKS 32
#define MIN_MEAN_ROUND_NS (10.0 * NS_PER_MS)
#define SHORT_PROFILE_NS (10.0 * NS_PER_SECOND)

/* What a round that ran far too long has left is not made up for. */
#define MAX_AHEAD_TICKS 3.0

#define MIN_SHARE 0.15
#define MAX_NS 0x1p62 /* the kernel refuses a period with the top bit set */

static double between(struct tick_dice *dice, double low, double high)
{
    return low + (high - low) * erand48(dice->state);
}

uint64_t tick_plan_round_ns(struct tick_dice *dice, uint64_t period_ns, uint64_t running_ns)
{
    double ticks = sqrt(fmin((double)running_ns, SHORT_PROFILE_NS) / (double)period_ns);
    double mean_ns = fmax(fmax(ticks, MIN_MEAN_ROUND_TICKS) * (double)period_ns, MIN_MEAN_ROUND_NS);

    return (uint64_t)fmin(mean_ns * between(dice, 0.5, 1.5), MAX_NS);
}

void tick_plan_end_round(struct tick_plan *plan, uint64_t period_ns, uint64_t elapsed_ns)
{
    double ahead = plan->ahead - (double)elapsed_ns / (double)period_ns;

    for (size_t i = 0; i < TICK_TIMERS; i++)
        ahead += floor((double)elapsed_ns / (double)plan->periods_ns[i]);
    plan->ahead = fmax(-MAX_AHEAD_TICKS, fmin(ahead, MAX_AHEAD_TICKS));
}

void tick_plan_draw(struct tick_plan *plan, struct tick_dice *dice, uint64_t period_ns,
                    uint64_t round_ns)
{
    /* The end of a round cuts off half a period of each timer, on average: one tick in all. */
    double rate = 1 / (double)period_ns + (1 - plan->ahead) / (double)round_ns;
    double share = between(dice, MIN_SHARE, 1 - MIN_SHARE);

    plan->periods_ns[0] = (uint64_t)fmin(1 / (rate * share), MAX_NS);
    plan->periods_ns[1] = (uint64_t)fmin(1 / (rate * (1 - share)), MAX_NS);
}

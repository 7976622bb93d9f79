/* When a CPU's clock ticks, so that periodic work cannot keep in step with it.
 *
 * A perf timer has a fixed period, and a fixed period samples some rhythms of work always and
 * others never. So each CPU has two timers, which split the rate between them at random, and the
 * split is drawn again after a round of random length. Their sum is the same at every moment, so
 * all samples weigh the same. */
#pragma once

#include <stdint.h>

#define TICK_TIMERS 2

/* The state of erand48. */
struct tick_dice {
    unsigned short state[3];
};

/* One CPU's. Zeroed before its first round. */
struct tick_plan {
    uint64_t periods_ns[TICK_TIMERS];
    double ahead; /* the ticks of earlier rounds, less those that the rate asks for */
};

/* `period_ns` is the mean time between the ticks of both timers together, and `running_ns` the time
 * spent sampling so far. */
uint64_t tick_plan_round_ns(struct tick_dice *dice, uint64_t period_ns, uint64_t running_ns);

/* Accounts for a round whose timers have run for `elapsed_ns`. */
void tick_plan_end_round(struct tick_plan *plan, uint64_t period_ns, uint64_t elapsed_ns);

/* Sets the periods of timers that start now. */
void tick_plan_draw(struct tick_plan *plan, struct tick_dice *dice, uint64_t period_ns,
                    uint64_t round_ns);
